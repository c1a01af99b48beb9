"""All that is needed to add an operator from outside the package. See docs/operators.md."""

from minigraph.families.elementwise import Elementwise
from minigraph.families.host import NumPyOp
from minigraph.families.map import elementwise
from minigraph.graph import expr
from minigraph.graph.expr import Expr
from minigraph.graph.node import Entry
from minigraph.graph.op import Dispatch, Op, Output, Req
from minigraph.graph.registry import register
from minigraph.graph.sparse import SparseValue
from minigraph.symbol.composed import Composed, apply

__all__ = [
    "Composed",
    "Dispatch",
    "Elementwise",
    "Entry",
    "Expr",
    "NumPyOp",
    "Op",
    "Output",
    "Req",
    "SparseValue",
    "apply",
    "elementwise",
    "expr",
    "register",
]
