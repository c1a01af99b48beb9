"""`mx.gluon.model_zoo.vision`: classifiers of images.

Each network has a function, which takes `pretrained`, `ctx`, `root` and its class's arguments.
"""

# ruff: noqa: F403

import sys
from types import ModuleType
from typing import Any

from minigraph.base import require_choice
from minigraph.gluon.block import HybridBlock
from minigraph.gluon.model_zoo.vision._parts import MODELS as _MODELS
from minigraph.gluon.model_zoo.vision.alexnet import *
from minigraph.gluon.model_zoo.vision.densenet import *
from minigraph.gluon.model_zoo.vision.inception import *
from minigraph.gluon.model_zoo.vision.mobilenet import *
from minigraph.gluon.model_zoo.vision.resnet import *
from minigraph.gluon.model_zoo.vision.squeezenet import *
from minigraph.gluon.model_zoo.vision.vgg import *

_FAMILIES = "alexnet", "densenet", "inception", "mobilenet", "resnet", "squeezenet", "vgg"
__all__ = ["get_model"]
__all__ += [name for each in _FAMILIES for name in sys.modules[f"{__name__}.{each}"].__all__]


def get_model(name: str, **kwargs: Any) -> HybridBlock:
    """A network by its name, such as "resnet50_v2", "mobilenet0.5" or "inceptionv3"."""
    require_choice(name.lower(), _MODELS, "the name of a network")
    return _MODELS[name.lower()](**kwargs)


class _KeepsItsFunctions(ModuleType):
    """Importing the module `alexnet` under the name mxnet would put it in the function's place."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in __all__ or not isinstance(value, ModuleType):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _KeepsItsFunctions
