"""`mx.io`: batches of data, and iterators over them."""

from minigraph.train.io.arrays import NDArrayIter
from minigraph.train.io.batch import DataBatch, DataDesc, DataIter, MXDataIter
from minigraph.train.io.classification import (
    ImageRecordInt8Iter,
    ImageRecordIter,
    ImageRecordUInt8Iter,
)
from minigraph.train.io.detection import ImageDetRecordIter
from minigraph.train.io.libsvm import LibSVMIter
from minigraph.train.io.mnist import MNISTIter
from minigraph.train.io.tables import CSVIter
from minigraph.train.io.wrappers import PrefetchingIter, ResizeIter

ImageRecordIter_v1, ImageRecordUInt8Iter_v1 = ImageRecordIter, ImageRecordUInt8Iter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageDetRecordIter",
    "ImageRecordInt8Iter",
    "ImageRecordIter",
    "ImageRecordIter_v1",
    "ImageRecordUInt8Iter",
    "ImageRecordUInt8Iter_v1",
    "LibSVMIter",
    "MNISTIter",
    "MXDataIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
