from support.rows import row


def rnn(mode, **attrs):
    """Far larger inputs overflow in the products, before a gate can squash them."""
    attrs = {"state_size": 2, "num_layers": 1, "input_range": (-1e6, 1e6), **attrs}
    return row((3, 2, 2), mode=mode, **attrs)


ROWS = {
    "RNN": [
        rnn("rnn_relu"),
        rnn("rnn_tanh", num_layers=2, p=0.25),
        rnn("gru", bidirectional=True, state_outputs=True),
        rnn("lstm", state_outputs=True),
        rnn("lstm", state_size=3, projection_size=2, state_outputs=True),
    ],
    "_rnn_param_concat": [row((3,), (2,), num_args=2, dim=0)],
}
