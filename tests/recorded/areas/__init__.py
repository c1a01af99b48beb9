"""Each module here has the `SCENARIOS` of one area, and MXNet's results lie beside it.

A scenario takes `mx`, works on the current context, and returns a list of NumPy arrays.
"""
