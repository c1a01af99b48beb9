"""`mx.gluon.nn`: the layers."""

from typing import TYPE_CHECKING

from minigraph.gluon import block
from minigraph.gluon.block import *  # noqa: F403
from minigraph.gluon.nn import activations, basic_layers, conv_layers
from minigraph.gluon.nn.activations import *  # noqa: F403
from minigraph.gluon.nn.basic_layers import *  # noqa: F403
from minigraph.gluon.nn.conv_layers import *  # noqa: F403

if not TYPE_CHECKING:  # a type checker cannot follow this, and takes the starred imports instead
    __all__ = [*block.__all__, *activations.__all__, *basic_layers.__all__, *conv_layers.__all__]
