"""`mx.gluon.contrib.nn`: further layers."""

from minigraph.gluon.contrib.nn.basic_layers import *  # noqa: F403
from minigraph.gluon.contrib.nn.basic_layers import __all__ as __all__
