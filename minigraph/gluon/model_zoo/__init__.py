"""`mx.gluon.model_zoo`: well-known networks, and their published weights."""

from minigraph.gluon.model_zoo import model_store, vision

__all__ = ["model_store", "vision"]
