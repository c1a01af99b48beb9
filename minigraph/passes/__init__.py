"""Pure functions of graphs, one to a file. They ask an operator's rules, never its name."""
