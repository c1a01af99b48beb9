"""Nodes, graphs, the operator contract, the registry and scalar expressions."""
