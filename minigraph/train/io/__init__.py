"""`mx.io`: batches of data, and iterators over them."""

from minigraph.train.io.arrays import NDArrayIter
from minigraph.train.io.batch import DataBatch, DataDesc, DataIter
from minigraph.train.io.mnist import MNISTIter
from minigraph.train.io.tables import CSVIter
from minigraph.train.io.wrappers import PrefetchingIter, ResizeIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "MNISTIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
