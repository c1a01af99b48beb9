"""`mx.gluon.rnn`: recurrent layers, which take whole sequences, and cells, which take one step."""

from minigraph.gluon.rnn import rnn_cell, rnn_layer
from minigraph.gluon.rnn.rnn_cell import *  # noqa: F403
from minigraph.gluon.rnn.rnn_layer import *  # noqa: F403

__all__ = ["rnn_cell", "rnn_layer"]
__all__ += rnn_cell.__all__
__all__ += rnn_layer.__all__
