"""`mx.gluon.contrib.cnn`: the deformable convolutions."""

from minigraph.gluon.contrib.cnn import conv_layers
from minigraph.gluon.contrib.cnn.conv_layers import (
    DeformableConvolution,
    ModulatedDeformableConvolution,
)

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution", "conv_layers"]
