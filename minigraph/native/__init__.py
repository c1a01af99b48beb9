"""The native back end: C kernels, compiled on first use, and run by a small thread pool."""
