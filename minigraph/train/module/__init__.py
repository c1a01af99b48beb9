"""`mx.mod`: a symbol with its parameters, for training and prediction."""

from minigraph.train.module.base import BaseModule
from minigraph.train.module.module import Module

__all__ = ["BaseModule", "Module"]
