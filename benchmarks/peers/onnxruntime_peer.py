"""ONNX Runtime, with its input and output bound. It has no backward pass."""

from __future__ import annotations

import functools
from typing import Any

import onnxruntime
from cases import Case, Layer
from onnx import TensorProto, helper, numpy_helper

from peers import Prepared

VERSION = onnxruntime.__version__

ACTIVATIONS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "softrelu": "Softplus",
    "leaky": "LeakyRelu",
    "elu": "Elu",
    "gelu": "Gelu",
}


PLAIN: dict[str, tuple[str, dict[str, int]]] = {
    "_copy": ("Identity", {}),
    "elemwise_add": ("Add", {}),
    "Concat": ("Concat", {"axis": 1}),
    "Flatten": ("Flatten", {}),
    "FullyConnected": ("Gemm", {"transB": 1}),
}


def nodes_for(layer: Layer) -> list[Any]:
    attrs, name = {"stride": (1, 1), "pad": (0, 0), **layer.attrs}, layer.name
    node = functools.partial(helper.make_node, inputs=layer.inputs, outputs=[name])
    if layer.op in PLAIN:
        return [node(PLAIN[layer.op][0], **PLAIN[layer.op][1])]
    if layer.op == "BatchNorm":
        return [node("BatchNormalization", epsilon=attrs.get("eps", 1e-3))]
    if "act_type" in attrs:
        alpha = {"alpha": attrs["slope"]} if attrs["act_type"] in ("leaky", "elu") else {}
        return [node(ACTIVATIONS[attrs["act_type"]], **alpha)]
    if attrs.get("global_pool"):
        return [node("GlobalAveragePool")]
    window = {"kernel_shape": attrs["kernel"], "strides": attrs["stride"], "pads": attrs["pad"] * 2}
    if layer.op == "Convolution":
        return [node("Conv", group=attrs.get("num_group", 1), **window)]
    kind = "MaxPool" if attrs["pool_type"] == "max" else "AveragePool"
    window.update({} if kind == "MaxPool" else {"count_include_pad": 1})
    if attrs.get("layout") != "NHWC":
        return [helper.make_node(kind, layer.inputs, [name], **window)]
    return [  # ONNX has no other way to say channels-last
        helper.make_node("Transpose", layer.inputs, [f"{name}_in"], perm=(0, 3, 1, 2)),
        helper.make_node(kind, [f"{name}_in"], [f"{name}_out"], **window),
        helper.make_node("Transpose", [f"{name}_out"], [name], perm=(0, 2, 3, 1)),
    ]


def to_onnx(case: Case) -> bytes | None:
    if case.gradients or case.checkpoint:
        return None
    layers = list(case.layers())
    values = case.values()
    for layer in layers:
        if layer.op == "BatchNorm" and layer.attrs.get("fix_gamma", True):
            values[layer.inputs[1]][:] = 1
    graph = helper.make_graph(
        [node for layer in layers for node in nodes_for(layer)],
        case.name,
        [helper.make_tensor_value_info("data", TensorProto.FLOAT, case.shapes["data"])],
        [helper.make_tensor_value_info(layers[-1].name, TensorProto.FLOAT, case.output_shape)],
        [numpy_helper.from_array(x, name) for name, x in values.items() if name != "data"],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return bytes(model.SerializeToString())


def prepare(case: Case, threads: int, gpu: bool) -> Prepared | None:
    if gpu or not (model := to_onnx(case)):
        return None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)

    data, output = (
        onnxruntime.OrtValue.ortvalue_from_shape_and_type(shape, TensorProto.FLOAT)
        for shape in (case.shapes["data"], case.output_shape)
    )
    data.update_inplace(case.values()["data"])
    binding = session.io_binding()
    binding.bind_ortvalue_input("data", data)
    binding.bind_ortvalue_output(session.get_outputs()[0].name, output)
    return lambda: session.run_with_iobinding(binding), lambda: [output.numpy()]
