"""`mx.gluon.nn`: the layers."""

from minigraph.gluon import block
from minigraph.gluon.block import *  # noqa: F403
from minigraph.gluon.nn import activations, basic_layers, conv_layers
from minigraph.gluon.nn.activations import *  # noqa: F403
from minigraph.gluon.nn.basic_layers import *  # noqa: F403
from minigraph.gluon.nn.conv_layers import *  # noqa: F403

__all__ = ["activations", "basic_layers", "conv_layers"]
__all__ += block.__all__
__all__ += activations.__all__
__all__ += basic_layers.__all__
__all__ += conv_layers.__all__
