"""PyTorch. Networks are channels-last.

On the CPU, a network for inference is traced and frozen. On a GPU its BatchNorm is folded instead,
cuDNN searches for its fastest algorithms, and every network is replayed as a CUDA graph.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from cases import Case, Layer

from peers import Prepared
from peers.folding import fold_constants
from peers.other_work_torch import prepare_other

VERSION = torch.__version__

ACTIVATIONS = {
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softrelu": F.softplus,
    "gelu": F.gelu,
}
PLAIN: dict[str, Any] = {
    "_copy": lambda x: x,
    "elemwise_add": torch.add,
    "Concat": lambda *parts: torch.cat(parts, 1),
    "Flatten": lambda x: x.flatten(1),
    "FullyConnected": lambda x, *parameters: F.linear(x.flatten(1), *parameters),
}


def apply(layer: Layer, training: bool, x: Any, *rest: Any) -> Any:
    attrs = {"stride": 1, "pad": 0, **layer.attrs}
    if layer.op == "Convolution":
        bias = rest[1] if len(rest) > 1 else None
        return F.conv2d(
            x, rest[0], bias, attrs["stride"], attrs["pad"], 1, attrs.get("num_group", 1)
        )
    if layer.op == "BatchNorm":
        gamma = rest[0] * 0 + 1 if attrs.get("fix_gamma", True) else rest[0]
        return F.batch_norm(x, *rest[2:], gamma, rest[1], training, 0.1, attrs.get("eps", 1e-3))
    if layer.op == "Pooling" and attrs.get("global_pool"):
        return F.adaptive_avg_pool2d(x, 1)
    if layer.op == "Pooling":
        pool = F.max_pool2d if attrs["pool_type"] == "max" else F.avg_pool2d
        return pool(x, attrs["kernel"], attrs["stride"], attrs["pad"])
    if layer.op in PLAIN:
        return PLAIN[layer.op](x, *rest)
    if attrs["act_type"] in ("leaky", "elu"):
        return (F.elu if attrs["act_type"] == "elu" else F.leaky_relu)(x, attrs["slope"])
    return ACTIVATIONS[attrs["act_type"]](x)


class Network(torch.nn.Module):
    def __init__(self, case: Case, tensors: dict[str, Any]) -> None:
        super().__init__()
        self.layers, self.tensors = list(case.layers()), tensors
        self.train(bool(case.gradients))

    def forward(self, data: Any) -> Any:
        values = {**self.tensors, "data": data}
        for layer in self.layers:
            values[layer.name] = apply(
                layer, self.training, *(values[name] for name in layer.inputs)
            )
        return values[layer.name]


def require_gpu() -> None:
    if not torch.cuda.is_available():
        raise RuntimeError(f"PyTorch {VERSION} cannot use a GPU here")


def prepare(case: Case, threads: int, gpu: bool) -> Prepared | None:
    if case.checkpoint:
        return None
    torch.set_num_threads(threads)
    if case.group == "other":
        return prepare_other(case)
    if case.precision == "fast" and not gpu:
        return prepare_autocast(case) if case.gradients else None
    if next(case.layers()).op == "RNN":
        return prepare_lstm(case, "cuda" if gpu else "cpu")
    if gpu and case.is_network:
        return prepare_gpu_network(case)
    last = next(case.layers()).attrs.get("layout") == "NHWC"

    def load(array: Any) -> Any:
        tensor = torch.tensor(array, device="cuda" if gpu else "cpu")
        if case.is_network and tensor.ndim == 4:
            return tensor.contiguous(memory_format=torch.channels_last)
        return tensor.permute(0, 3, 1, 2) if last else tensor

    values, head = {name: load(array) for name, array in case.values().items()}, load(case.head())
    learned = [values[name].requires_grad_() for name in case.gradients]
    network: Any = Network(case, values)
    if case.is_network and not learned:
        network = torch.jit.optimize_for_inference(torch.jit.trace(network, values["data"]))
    found: dict[str, Any] = {}

    def run() -> None:
        found.clear()
        found[""] = network(values["data"])
        if learned:
            found.update(
                zip(case.gradients, torch.autograd.grad(found[""], learned, head), strict=True)
            )

    def results() -> list[Any]:
        tensors = [found[name] for name in ("", *case.compared())]
        return [(each.permute(0, 2, 3, 1) if last else each).numpy(force=True) for each in tensors]

    return run, results


def prepare_lstm(case: Case, device: str) -> Prepared:
    """torch.nn.LSTM, which runs in oneDNN on a CPU. It has MXNet's order of gates."""
    allow_tf32(False)
    (layer,), values = case.layers(), case.values()
    data, packed, *states = (torch.tensor(values[name], device=device) for name in layer.inputs)
    sizes = data.shape[2], layer.attrs["state_size"], layer.attrs["num_layers"]
    lstm = torch.nn.LSTM(*sizes, device=device).train(bool(case.gradients))
    weights = sorted(lstm.parameters(), key=lambda each: -each.ndim)  # MXNet's biases come last
    with torch.no_grad():
        for weight, part in zip(weights, packed.split([x.numel() for x in weights]), strict=True):
            weight.copy_(part.view_as(weight))
    head = torch.tensor(case.head(), device=device)
    data.requires_grad_(lstm.training)
    found: list[Any] = []

    def run() -> None:
        found.clear()
        with torch.inference_mode(not lstm.training):
            found.append(lstm(data, tuple(states))[0])
        if lstm.training:
            found.extend(torch.autograd.grad(found[0], [data, *weights], head))

    def results() -> list[Any]:
        joined = [torch.cat([each.flatten() for each in found[2:]])] if lstm.training else []
        return [each.numpy(force=True) for each in (found[0], *joined)]

    return run, results


def prepare_autocast(case: Case) -> Prepared:
    """Training in bfloat16. The results are the output in float32, and then in bfloat16."""
    strict = network_step(case, "cpu")
    step = network_step(case, "cpu", torch.autocast("cpu", torch.bfloat16))
    outputs = [each()[0].numpy(force=True) for each in (strict, step)]
    return step, lambda: outputs


def prepare_gpu_network(case: Case) -> Prepared:
    torch.backends.cudnn.benchmark = True
    allow_tf32(False)
    step = network_step(case, "cuda")
    if case.precision != "fast":
        return capture(step)
    # The errors of two runs with TF32 would add up, so minigraph is compared with a strict one.
    reference = [each.numpy(force=True) for each in step()]
    allow_tf32(True)
    return capture(step)[0], lambda: reference


def allow_tf32(allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed


def network_step(case: Case, device: str, mode: Any = None) -> Callable[[], list[Any]]:
    """A function that runs the network, and returns its output and the gradients to compare."""

    def load(array: Any) -> Any:
        tensor = torch.tensor(array, device=device)
        return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor

    training = bool(case.gradients)
    layers, arrays = fold_constants(case)
    tensors, head = {name: load(array) for name, array in arrays.items()}, load(case.head())
    learned = [tensors[name].requires_grad_() for name in case.gradients]
    last_reader = {name: layer for layer in layers for name in layer.inputs}

    def step() -> list[Any]:
        values = dict(tensors)
        with mode or contextlib.nullcontext():
            for layer in layers:
                values[layer.name] = apply(layer, training, *map(values.get, layer.inputs))
                # A model written by hand drops these too, and so reuses memory that is in cache.
                for name in set(layer.inputs):
                    if last_reader[name] is layer:
                        del values[name]
        output = values[layers[-1].name].to(head.dtype)
        gradients = torch.autograd.grad(output, learned, head) if training else ()
        found = dict(zip(case.gradients, gradients, strict=True))
        # Autograd's nodes remember their stream, so none may live on into a capture.
        return [output.detach(), *(found[name] for name in case.compared())]

    return step


def capture(step: Callable[[], list[Any]]) -> Prepared:
    """Record the step as a CUDA graph. Each replay writes its results to the same tensors."""
    step()  # cuDNN cannot search during a capture
    torch.cuda.synchronize()
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        found = step()

    # The graph has only the addresses of the input and the weights, so this keeps their owner.
    def replay(owner: object = step) -> None:
        graph.replay()

    return replay, lambda: [each.numpy(force=True) for each in found]


def gpu_seconds(run: Any) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3
