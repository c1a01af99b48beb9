"""Blocks: layers and whole networks, which own their parameters and their children."""

# Other libraries import the private names from here.
from minigraph.gluon.block.base import Block
from minigraph.gluon.block.hybrid import HybridBlock
from minigraph.gluon.block.nesting import _flatten as _flatten
from minigraph.gluon.block.nesting import _regroup as _regroup
from minigraph.gluon.block.scope import _BlockScope as _BlockScope
from minigraph.gluon.block.symbolic import SymbolBlock

__all__ = ["Block", "HybridBlock", "SymbolBlock"]
