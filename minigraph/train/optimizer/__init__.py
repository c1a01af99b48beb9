"""`mx.optimizer`: MXNet 1.9's update rules, each run as one operator."""

from minigraph.train.optimizer.adaptive import (
    FTML,
    AdaDelta,
    AdaGrad,
    Adam,
    Adamax,
    Ftrl,
    Nadam,
    RMSProp,
)
from minigraph.train.optimizer.base import Optimizer, create, register
from minigraph.train.optimizer.descent import DCASGD, NAG, SGD, SGLD, Signum, Test, ccSGD
from minigraph.train.optimizer.large_batch import LAMB, LARS, LBSGD
from minigraph.train.optimizer.updater import Updater, get_updater

__all__ = [
    "DCASGD",
    "FTML",
    "LAMB",
    "LARS",
    "LBSGD",
    "NAG",
    "SGD",
    "SGLD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "Adamax",
    "Ftrl",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "Signum",
    "Test",
    "Updater",
    "ccSGD",
    "create",
    "get_updater",
    "register",
]
