"""The command that checks a network's gradients."""

from __future__ import annotations

import argparse
import sys
from typing import Any

import numpy as np
from tqdm import tqdm

import minigraph as mx
from minigraph.base import MXNetError
from minigraph.cli.arguments import add_symbol_command
from minigraph.frontend.names import name_some
from minigraph.test_utils.network import Network


def add_commands(commands: Any) -> None:
    parser = add_symbol_command(commands, gradcheck)
    parser.add_argument(
        "--samples", type=int, help="also check so many single elements of each argument (slow)"
    )
    parser.add_argument("--seed", type=int, default=0)


def gradcheck(options: argparse.Namespace) -> None:
    """Check a network's gradients against finite differences, on random values."""
    if options.samples is not None and options.samples < 1:
        raise MXNetError("--samples must be at least 1")
    whole, shapes = mx.sym.load(options.symbol), dict(options.shape)
    np.random.seed(options.seed)
    network = Network(whole, shapes, options.seed)
    nodes = network.nodes
    _report(f"Checking each of {len(nodes)} nodes alone.")
    for node in tqdm(nodes, unit="node", disable=None, leave=False):
        network.check_node(node)
    _report("Checking the whole network.")
    is_decided = network.check_whole()
    if options.samples:
        _report(f"Checking {options.samples} elements of each argument.")
        for name in tqdm(network.names, unit="argument", disable=None, leave=False):
            network.check_elements(name, options.samples)
    if network.unchecked:
        raise MXNetError(
            f"finite differences could not judge {name_some(network.unchecked)}, "
            "whose values are not finite or change too fast",
            "try another --seed, or other shapes",
        )
    if is_decided:
        print(f"The gradients of {len(network.names)} arguments agree with finite differences.")
    else:
        print(
            f"The gradients of all {len(nodes)} nodes agree with finite differences. The network "
            "as a whole changes too fast to be judged: try a larger batch."
        )


def _report(words: str) -> None:
    print(words, file=sys.stderr, flush=True)
