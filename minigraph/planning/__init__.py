"""From an optimised graph to an order of steps, and a place in memory for each value."""
