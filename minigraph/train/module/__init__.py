"""`mx.mod`: a symbol with its parameters, for training and prediction."""

from minigraph.train.module.base import BaseModule
from minigraph.train.module.bucketing_module import BucketingModule
from minigraph.train.module.module import Module
from minigraph.train.module.python_module import PythonLossModule, PythonModule
from minigraph.train.module.sequential_module import SequentialModule

__all__ = [
    "BaseModule",
    "BucketingModule",
    "Module",
    "PythonLossModule",
    "PythonModule",
    "SequentialModule",
]
