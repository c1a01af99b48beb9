"""Contexts, storage, the back-end interface, and the programs that executors run."""
