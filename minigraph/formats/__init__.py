"""The stored formats, which are MXNet's: symbol JSON, .params, .npz and CSV."""
