"""The few kernel families that layers are built from, each with its NumPy reference.

A back end needs kernels for these alone: map, reduce, strided copy, window and contraction.
"""
