"""The passes that make nodes which only the native back end has kernels for."""
