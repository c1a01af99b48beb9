"""A batch, its description, and the base of iterators."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from minigraph.graph.attributes import parse_shape
from minigraph.graph.spec import Shape


class _NameAndShape(NamedTuple):
    name: str
    shape: Shape


class DataDesc(_NameAndShape):
    """A pair (name, shape) that also has a `dtype`, and a `layout` in which N is the batch axis."""

    dtype: Any
    layout: str | None

    def __new__(
        cls, name: str, shape: Any, dtype: Any = np.float32, layout: str | None = "NCHW"
    ) -> Self:
        self = super().__new__(cls, name, parse_shape(shape))
        self.dtype, self.layout = dtype, layout
        return self

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """-1 if there is none."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Iterable[Sequence[Any]], types: Iterable[Any] | None) -> list[DataDesc]:
        dtypes = dict(types or ())
        return [DataDesc(name, shape, dtypes.get(name, np.float32)) for name, shape in shapes]


@dataclass(eq=False)
class DataBatch:
    """Lists of arrays. The last `pad` samples only fill up the batch."""

    data: Any
    label: Any = None
    pad: int | None = None
    index: Any = None
    bucket_key: Any = None
    provide_data: Any = None
    provide_label: Any = None

    def __post_init__(self) -> None:
        if not all(isinstance(each, list | tuple | None) for each in (self.data, self.label)):
            raise TypeError("a batch's data and label must be lists of arrays")

    def __repr__(self) -> str:
        data, label = (each and [x.shape for x in each] for each in (self.data, self.label))
        return f"DataBatch: data shapes: {data} label shapes: {label}"


class DataIter:
    """Define `provide_data`, `provide_label`, `reset`, and `next` (or `iter_next` and getters)."""

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def reset(self) -> None:
        """Start another epoch."""

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def iter_next(self) -> bool:
        """Move to the next batch, and say whether there is one."""
        return False

    def getdata(self) -> Any:
        return None

    def getlabel(self) -> Any:
        return None

    def getpad(self) -> Any:
        return None

    def getindex(self) -> Any:
        return None


class BatchHolder(DataIter):
    """An iterator whose `iter_next` sets `current_batch`."""

    current_batch: DataBatch
    provide_data: list[Any]
    provide_label: list[Any]

    def next(self) -> DataBatch:
        if (
            type(self).getdata is not BatchHolder.getdata
            or type(self).getlabel is not BatchHolder.getlabel
        ):
            return super().next()  # a subclass changes what a batch holds
        if not self.iter_next():
            raise StopIteration
        return self.current_batch

    def getdata(self) -> Any:
        return self.current_batch.data

    def getlabel(self) -> Any:
        return self.current_batch.label

    def getpad(self) -> Any:
        return self.current_batch.pad

    def getindex(self) -> Any:
        return self.current_batch.index


class MXDataIter(BatchHolder):
    """The iterators that read files, which in MXNet are written in C++."""
