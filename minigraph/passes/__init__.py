"""The passes. Each is a pure function from a graph to a graph."""
