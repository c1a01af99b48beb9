"""`mx.model`: checkpoints in MXNet's formats, and its oldest way to train."""

import sys

from minigraph.compat.paths import complete
from minigraph.train.checkpoint import BatchEndParam, load_checkpoint, load_params, save_checkpoint
from minigraph.train.feed_forward import FeedForward

__all__ = ["BatchEndParam", "FeedForward", "load_checkpoint", "load_params", "save_checkpoint"]

complete(sys.modules[__name__])
