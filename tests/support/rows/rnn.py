import numpy as np

from support.rows import row

LENGTHS = np.array([3, 1], "int32")
ONE_TYPE = {"dtypes": ["float64"]}  # the recorded results cover float32


def rnn(mode, *inputs, **attrs):
    """Far larger inputs overflow in the products, before a gate can squash them."""
    attrs = {"state_size": 2, "num_layers": 1, "input_range": (-1e6, 1e6), **attrs}
    return row((3, 2, 2), *inputs, mode=mode, **attrs)


ROWS = {
    "RNN": [
        rnn("rnn_relu", **ONE_TYPE),
        rnn("rnn_tanh", num_layers=2, p=0.25, **ONE_TYPE),
        rnn("gru", bidirectional=True, state_outputs=True, **ONE_TYPE),
        rnn("lstm", None, None, None, LENGTHS, use_sequence_length=True, state_outputs=True),
        rnn("lstm", state_size=3, projection_size=2, state_outputs=True, **ONE_TYPE),
    ],
    "_rnn_param_concat": [row((3,), (2,), num_args=2, dim=0)],
}
