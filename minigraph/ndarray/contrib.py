"""`mx.nd.contrib`: the operators named `_contrib_...`, and what only arrays can do."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigraph.base import INT64, require_type
from minigraph.frontend.functions import lookups
from minigraph.graph.attributes import require
from minigraph.graph.spec import normalise_axis
from minigraph.ndarray import adamw, control_flow
from minigraph.ndarray.creation import array
from minigraph.ndarray.ndarray import API, NDArray

_OWN = {name: getattr(each, name) for each in (adamw, control_flow) for name in each.__all__}
globals().update(_OWN)
__getattr__, __dir__ = lookups(API, __name__, "_contrib_", ("boolean_mask", *_OWN))


def boolean_mask(data: NDArray, index: NDArray, axis: int = 0, **kwargs: Any) -> Any:
    """The slices along an axis for which the vector `index` is not 0.

    The result's shape depends on those values, so symbols do not have this.
    """
    for name, value in ("data", data), ("index", index):
        require_type(value, NDArray, name, "an NDArray")
    size = data.shape[normalise_axis(axis, data.ndim)]
    require(index.shape == (size,), f"index has shape {index.shape}, but must have {(size,)}")
    kept = array(np.flatnonzero(index.asnumpy()), data.context, INT64)
    return NDArray._call("take", data, kept, axis, **kwargs)
