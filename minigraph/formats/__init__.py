"""The stored formats, which are MXNet's: symbol JSON and .params."""
