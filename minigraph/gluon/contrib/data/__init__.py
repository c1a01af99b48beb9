"""`mx.gluon.contrib.data`: `IntervalSampler`, and the data sets in `text`."""

from minigraph.gluon.contrib.data import text
from minigraph.gluon.contrib.data.sampler import IntervalSampler

__all__ = ["IntervalSampler", "text"]
