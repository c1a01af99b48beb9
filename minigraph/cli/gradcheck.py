"""The command that checks a network's gradients."""

from __future__ import annotations

import argparse
import math
from typing import Any

import numpy as np

import minigraph as mx
from minigraph.base import MXNetError
from minigraph.cli.arguments import add_symbol_command
from minigraph.symbol.symbol import Symbol


def add_commands(commands: Any) -> None:
    parser = add_symbol_command(commands, gradcheck)
    parser.add_argument("--samples", type=int, default=8, help="elements of each argument")
    parser.add_argument("--seed", type=int, default=0)


def gradcheck(options: argparse.Namespace) -> None:
    """Check a network's gradients against finite differences, on random values."""
    if options.samples < 1:
        raise MXNetError("--samples must be at least 1")
    whole, shapes = mx.sym.load(options.symbol), dict(options.shape)
    whole.infer_shape_partial(**shapes)
    # A loss's gradient is not the derivative of its output, so the check stops at its input.
    symbol = Symbol([e.node.inputs[0] if e.node.op.is_loss else e for e in whole._outputs])
    executor = symbol.simple_bind(mx.cpu(), "null", **shapes)
    np.random.seed(options.seed)
    args = {
        name: np.random.standard_normal(array.shape)
        / math.sqrt(1 if name in shapes else math.prod(array.shape[1:]))
        for name, array in executor.arg_dict.items()
    }
    states = {
        name: np.random.uniform(0.5, 1.5, array.shape) for name, array in executor.aux_dict.items()
    }
    mx.test_utils.check_numeric_gradient(
        symbol, args, states, atol=1e-7, dtype=np.float64, samples=options.samples
    )
    print(f"The gradients of {len(args)} arguments agree with finite differences.")
