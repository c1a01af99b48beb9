"""`mx.gluon.data`: data sets, the order of their samples, and batches of them."""

from minigraph.gluon.data import vision
from minigraph.gluon.data.dataloader import DataLoader
from minigraph.gluon.data.dataset import ArrayDataset, Dataset, RecordFileDataset, SimpleDataset
from minigraph.gluon.data.sampler import (
    BatchSampler,
    FilterSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
)

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "FilterSampler",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "SequentialSampler",
    "SimpleDataset",
    "vision",
]
