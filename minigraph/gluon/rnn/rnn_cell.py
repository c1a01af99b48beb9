"""Recurrent cells, which take one step at a time."""

# Other libraries import the private names from here.
from minigraph.gluon.rnn._base import HybridRecurrentCell, RecurrentCell
from minigraph.gluon.rnn._base import _format_sequence as _format_sequence
from minigraph.gluon.rnn._base import _get_begin_state as _get_begin_state
from minigraph.gluon.rnn._base import (
    _mask_sequence_variable_length as _mask_sequence_variable_length,
)
from minigraph.gluon.rnn._modifiers import DropoutCell, ModifierCell, ResidualCell, ZoneoutCell
from minigraph.gluon.rnn._plain import GRUCell, LSTMCell, RNNCell
from minigraph.gluon.rnn._stacks import (
    BidirectionalCell,
    HybridSequentialRNNCell,
    SequentialRNNCell,
)

__all__ = [
    "BidirectionalCell",
    "DropoutCell",
    "GRUCell",
    "HybridRecurrentCell",
    "HybridSequentialRNNCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RecurrentCell",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]
