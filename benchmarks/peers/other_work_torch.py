"""The work of other_work.py, as PyTorch does it fastest without compiling."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from cases import CALLS, HEADS, Case, new_shape

from peers import Prepared

Tensors = dict[str, Any]


def _new_shapes(given: Tensors) -> Callable[[], Any]:
    shapes = map(new_shape, itertools.count())
    return lambda: [torch.relu(torch.ones(next(shapes))) for _ in range(CALLS)][-1]


def _dense(given: Tensors, x: Any, name: str) -> Any:
    return F.linear(x, given[f"{name}_weight"], given[f"{name}_bias"])


def _mlp(given: Tensors) -> Callable[[], Any]:
    learned = [x.requires_grad_() for name, x in given.items() if name not in ("data", "label")]
    optimizer = torch.optim.SGD(learned, 1e-4, momentum=0.9, fused=True)
    label = given["label"].long()

    def step() -> Any:
        hidden = _dense(given, _dense(given, given["data"], "first").relu(), "second").relu()
        scores = _dense(given, hidden, "last")
        optimizer.zero_grad()
        F.cross_entropy(scores, label).backward()
        optimizer.step()
        return scores.softmax(-1)

    return step


def _embedding(given: Tensors) -> Callable[[], Any]:
    table, words = given["table_weight"].requires_grad_(), given["data"].long()
    optimizer = torch.optim.SparseAdam([table], 1e-5)

    def step() -> Any:
        rows = F.embedding(words, table, sparse=True)
        optimizer.zero_grad()
        rows.backward((rows.detach() - given["label"]) / rows.numel())
        optimizer.step()
        return rows

    return step


def _encoder(given: Tensors) -> Any:
    def normalised(x: Any, name: str) -> Any:
        return F.layer_norm(x, x.shape[-1:], given[f"{name}_gamma"], given[f"{name}_beta"])

    data = given["data"]
    parts = _dense(given, data, "qkv").view(*data.shape[:2], HEADS, 3, -1).permute(3, 1, 2, 0, 4)
    mixed = F.scaled_dot_product_attention(*parts).permute(2, 0, 1, 3).reshape(data.shape)
    middle = normalised(data + _dense(given, mixed, "out"), "first")
    return normalised(middle + _dense(given, _dense(given, middle, "up").relu(), "down"), "second")


_WORK: dict[str, Callable[[Tensors], Callable[[], Any]]] = {
    "add": lambda x: lambda data=x["data"]: [data + data for _ in range(CALLS)][-1],
    "new shapes": _new_shapes,
    "softmax": lambda x: lambda: x["data"].softmax(-1),
    "topk": lambda x: lambda: x["data"].topk(5).values,
    "dense": lambda x: lambda: F.linear(x["data"], x["weight"], x["bias"]),
    "mlp": _mlp,
    "embedding": _embedding,
    "encoder": lambda x: lambda: _encoder(x),
}


def prepare_other(case: Case) -> Prepared:
    given = {name: torch.tensor(x) for name, x in case.values().items()}
    learned = [given[name].requires_grad_() for name in case.gradients]
    work, head = _WORK[case.symbol](given), torch.tensor(case.head())
    found: dict[str, Any] = {}

    def run() -> None:
        found.clear()
        found[""] = work()
        if learned:
            gradients = torch.autograd.grad(found[""], learned, head)
            found.update(zip(case.gradients, gradients, strict=True))

    def results() -> list[Any]:
        run()
        return [found[name].numpy(force=True) for name in ("", *case.compared())]

    return run, results
