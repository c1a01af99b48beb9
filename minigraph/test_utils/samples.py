"""Random shapes and arrays, drawn from NumPy's global generator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import Array
from minigraph.context import Context
from minigraph.graph.spec import Shape
from minigraph.ndarray.ndarray import NDArray
from minigraph.test_utils.helpers import assign_each

Modifier = Callable[[Any], Any] | None


def _sizes(limits: Sequence[int], allow_zero_size: bool) -> Shape:
    return tuple(int(np.random.randint(0 if allow_zero_size else 1, top + 1)) for top in limits)


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> Shape:
    return _sizes((dim0, dim1), allow_zero_size)


def rand_shape_3d(
    dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False
) -> Shape:
    return _sizes((dim0, dim1, dim2), allow_zero_size)


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> Shape:
    return _sizes((dim,) * num_dim, allow_zero_size)


def rand_coord_2d(x_low: int, x_high: int, y_low: int, y_high: int) -> tuple[int, int]:
    return int(np.random.randint(x_low, x_high)), int(np.random.randint(y_low, y_high))


def random_arrays(*shapes: Shape) -> Array | list[Array]:
    """Normal float32 arrays: a list, unless there is only one."""
    arrays = [np.asarray(np.random.standard_normal(shape), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def random_uniform_arrays(
    *shapes: Shape, low: float = 0.0, high: float = 1.0, dtype: Any = np.float32
) -> list[Array]:
    return [np.asarray(np.random.uniform(low, high, shape), dtype) for shape in shapes]


def random_sample(population: Sequence[Any], k: int) -> list[Any]:
    return [population[at] for at in np.random.choice(len(population), k, replace=False)]


def rand_sparse_ndarray(
    shape: Shape,
    stype: str,
    density: float | None = None,
    dtype: Any = None,
    distribution: str | None = None,
    data_init: float | None = None,
    rsp_indices: Sequence[int] | None = None,
    modifier_func: Modifier = None,
    shuffle_csr_indices: bool = False,
    ctx: Context | None = None,
) -> tuple[NDArray, tuple[Any, ...]]:
    """A sparse array, and its parts: (data, indices), or for csr (indptr, indices, data).

    With the distribution "powerlaw", early csr rows hold most of the values. Stored columns are
    always in order, so `shuffle_csr_indices` has no effect.
    """
    density = np.random.rand() if density is None else density
    if stype not in ("row_sparse", "csr") or distribution not in (None, "uniform", "powerlaw"):
        raise ValueError(f"cannot draw a {stype} array with the distribution {distribution}")

    def values(size: Shape) -> Array:
        drawn = np.random.rand(*size) if data_init is None else np.full(size, data_init)
        return assign_each(drawn, modifier_func).astype(dtype or np.float32)

    if stype == "row_sparse":
        drawn = np.flatnonzero(np.random.rand(shape[0]) < density)
        rows = drawn if rsp_indices is None else np.unique(np.asarray(rsp_indices, np.int64))
        data = values((len(rows), *shape[1:]))
        return nd.sparse.row_sparse_array((data, rows), shape, ctx), (data, rows)
    size = shape[0] * shape[1]
    weights = None
    if distribution == "powerlaw":
        weights = np.repeat(np.arange(1.0, shape[0] + 1) ** -2, shape[1])
        weights /= weights.sum()
    generator = np.random.default_rng(np.random.randint(1 << 31))
    keys = generator.choice(size, round(density * size), replace=False, p=weights)
    matrix = nd.sparse.csr_matrix((values(keys.shape), divmod(keys, shape[1])), shape, ctx)
    return matrix, (matrix.indptr, matrix.indices, matrix.data)


def rand_ndarray(
    shape: Shape,
    stype: str = "default",
    density: float | None = None,
    dtype: Any = None,
    modifier_func: Modifier = None,
    shuffle_csr_indices: bool = False,
    distribution: str | None = None,
    ctx: Context | None = None,
) -> NDArray:
    if stype == "default":
        return nd.array(assign_each(np.random.standard_normal(shape), modifier_func), ctx, dtype)
    options: dict[str, Any] = {"modifier_func": modifier_func, "ctx": ctx}
    return rand_sparse_ndarray(shape, stype, density, dtype, distribution, **options)[0]


def create_sparse_array(
    shape: Shape,
    stype: str,
    data_init: float | None = None,
    rsp_indices: Sequence[int] | None = None,
    dtype: Any = None,
    modifier_func: Modifier = None,
    density: float = 0.5,
    shuffle_csr_indices: bool = False,
) -> NDArray:
    options = (density, dtype, None, data_init, rsp_indices, modifier_func)
    return rand_sparse_ndarray(shape, stype, *options)[0]


def create_sparse_array_zd(
    shape: Shape,
    stype: str,
    density: float,
    data_init: float | None = None,
    rsp_indices: Sequence[int] | None = None,
    dtype: Any = None,
    modifier_func: Modifier = None,
    shuffle_csr_indices: bool = False,
) -> NDArray:
    """Like `create_sparse_array`, but only `rsp_indices` decides the rows of a row_sparse array."""
    density = 0.0 if stype == "row_sparse" else density
    return create_sparse_array(shape, stype, data_init, rsp_indices, dtype, modifier_func, density)
