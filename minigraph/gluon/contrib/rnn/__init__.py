"""`mx.gluon.contrib.rnn`: convolutional cells, a projected LSTM cell and variational dropout."""

from minigraph.gluon.contrib.rnn import conv_rnn_cell, rnn_cell
from minigraph.gluon.contrib.rnn.conv_rnn_cell import *  # noqa: F403
from minigraph.gluon.contrib.rnn.rnn_cell import *  # noqa: F403

__all__ = ["conv_rnn_cell", "rnn_cell"]
__all__ += conv_rnn_cell.__all__
__all__ += rnn_cell.__all__
