"""minigraph and MXNet run the same code."""

from __future__ import annotations

from typing import Any

from cases import Case

from peers import Prepared


def prepare_symbolic(mx: Any, case: Case, gpu: bool) -> Prepared:
    ctx = mx.gpu() if gpu else mx.cpu()
    requests = {name: "write" if name in case.gradients else "null" for name in case.shapes}
    shapes = {name: tuple(shape) for name, shape in case.shapes.items()}
    types = None if case.dtype == "float32" else dict.fromkeys(shapes, case.dtype)
    executor = mx.sym.load_json(case.symbol).simple_bind(ctx, requests, types, **shapes)
    for name, value in case.values().items():
        {**executor.arg_dict, **executor.aux_dict}[name][:] = value
    for key, value in mx.nd.load(case.checkpoint).items() if case.checkpoint else ():
        if (array := {**executor.arg_dict, **executor.aux_dict}.get(key[4:])) is not None:
            value.copyto(array)
    heads = [mx.nd.array(case.head(), ctx, case.dtype)]

    def run() -> None:
        executor.forward(is_train=bool(case.gradients))
        if case.gradients:
            executor.backward(heads)
        if not gpu:
            mx.nd.waitall()

    def results() -> list[Any]:
        arrays = [executor.outputs[0], *(executor.grad_dict[name] for name in case.compared())]
        return [array.asnumpy() for array in arrays]

    return run, results
