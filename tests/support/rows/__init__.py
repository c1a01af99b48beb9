"""Further rows for operators.py. Each module here has the `ROWS` of one area."""


def row(*inputs, **attrs):
    return inputs, attrs
