"""`python -m minigraph` puts this folder on PYTHONPATH, for the script's child processes."""
