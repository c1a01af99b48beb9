"""`mx.rnn`: recurrent cells that build symbols, and sentences in buckets."""

import sys

from minigraph.rnn.base import BaseRNNCell, RNNParams
from minigraph.rnn.cells import GRUCell, LSTMCell, RNNCell
from minigraph.rnn.convolutional import BaseConvRNNCell, ConvGRUCell, ConvLSTMCell, ConvRNNCell
from minigraph.rnn.fused import FusedRNNCell
from minigraph.rnn.io import BucketSentenceIter, encode_sentences
from minigraph.rnn.modifiers import DropoutCell, ModifierCell, ResidualCell, ZoneoutCell
from minigraph.rnn.rnn import do_rnn_checkpoint, load_rnn_checkpoint, save_rnn_checkpoint
from minigraph.rnn.stacks import BidirectionalCell, SequentialRNNCell

rnn_cell = sys.modules[__name__]  # MXNet has all the cells in a module of this name

__all__ = [
    "BaseConvRNNCell",
    "BaseRNNCell",
    "BidirectionalCell",
    "BucketSentenceIter",
    "ConvGRUCell",
    "ConvLSTMCell",
    "ConvRNNCell",
    "DropoutCell",
    "FusedRNNCell",
    "GRUCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RNNParams",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
    "do_rnn_checkpoint",
    "encode_sentences",
    "load_rnn_checkpoint",
    "save_rnn_checkpoint",
]
