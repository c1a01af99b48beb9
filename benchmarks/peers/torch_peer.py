"""PyTorch. Data that is channels-last stays so in memory."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from cases import Case, Layer

from peers import Prepared

VERSION = torch.__version__

ACTIVATIONS = {
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softrelu": F.softplus,
    "gelu": F.gelu,
}


def apply(layer: Layer, x: Any) -> Any:
    attrs = layer.attrs
    if layer.op == "Pooling":
        pool = F.max_pool2d if attrs["pool_type"] == "max" else F.avg_pool2d
        return pool(x, attrs["kernel"], attrs["stride"], attrs["pad"])
    if attrs["act_type"] in ("leaky", "elu"):
        return (F.elu if attrs["act_type"] == "elu" else F.leaky_relu)(x, attrs["slope"])
    return ACTIVATIONS[attrs["act_type"]](x)


def prepare(case: Case, threads: int, gpu: bool) -> Prepared | None:
    if gpu and not torch.cuda.is_available():
        return None
    device = "cuda" if gpu else "cpu"
    torch.set_num_threads(threads)
    (layer,) = case.layers()
    last = layer.attrs.get("layout") == "NHWC"
    data, head = (
        torch.tensor(array, device=device) for array in (case.values()["data"], case.head())
    )
    if last:
        data, head = data.permute(0, 3, 1, 2), head.permute(0, 3, 1, 2)
    data.requires_grad_(bool(case.gradients))
    tensors: list[Any] = []

    def run() -> None:
        tensors.clear()
        tensors.append(apply(layer, data))
        if case.gradients:
            tensors.extend(torch.autograd.grad(tensors[0], data, head))

    return run, lambda: [(t.permute(0, 2, 3, 1) if last else t).numpy(force=True) for t in tensors]


def gpu_seconds(run: Any) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3
