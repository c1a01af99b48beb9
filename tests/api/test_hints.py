"""A parameter that nothing reads is a hint, and the manual must list it. These are the lists."""

import ast
import functools
import inspect
import re

from support import ROOT

from minigraph.graph.attributes import parameters
from minigraph.graph.registry import OPERATORS

CALIBRATION = {"cudnn_off", "min_calib_range", "max_calib_range"}
TUNING = {"workspace", "cudnn_tune", "cudnn_off"}
# By a pattern for the operator's name.
OPERATOR_HINTS = {
    "(Dec|C)onvolution": TUNING,
    "Pooling(_v1)?|Dropout": {"cudnn_off"},
    "BatchNorm|_contrib_BatchNormWithReLU": CALIBRATION,
    "_contrib_SyncBatchNorm": CALIBRATION | {"ndev", "key"},
    "_contrib_DeformableConvolution": {"workspace"},
    "_contrib_ModulatedDeformableConvolution": {"workspace", "im2col_step"},
    "BilinearSampler": {"cudnn_off"},
    "SpatialTransformer": {"cudnn_off", "sampler_type"},  # which has one legal value
    "UpSampling": {"num_filter", "workspace"},
    "(zeros|ones)_like": {"dtype"},
    "(batch_)?dot": {"forward_stype"},
    # mx.nd reads it, and a symbol does not.
    "_zeros|_ones|_full|_arange|_eye|_linspace|_random_.*(?<!_like)": {"ctx"},
    "_contrib_arange_like": {"ctx"},
    "_.*_scalar|_contrib_gradientmultiplier": {"is_int"},
}
MODULES = """
    gluon/parameter/base gluon/parameter/collection gluon/trainer
    random frontend/functions train/checkpoint train/io/arrays train/io/mnist train/io/tables
    train/io/wrappers ndarray/creation ndarray/ndarray ndarray/random ndarray/stored
    symbol/creation symbol/symbol
"""
FUNCTION_HINTS = {
    "random.seed": {"ctx"},
    "train/io/mnist.MNISTIter.__init__": {"silent", "prefetch_buffer", "ctx"},
    "train/io/tables.CSVIter.__init__": {"round_batch", "prefetch_buffer", "ctx"},
    "ndarray/creation.arange": {"infer_range"},
    **{f"ndarray/creation.{name}": {"name", "__layout__"} for name in ("zeros", "ones")},
}


source_of = functools.cache(inspect.getsource)


def unread_attributes(operator):
    bases = (base for base in operator.__mro__ if inspect.getmodule(base) and base is not object)
    # An operator that is a row of a table has no source of its own.
    written = (base for base in bases if vars(inspect.getmodule(base)).get(base.__name__) is base)
    source = "".join(map(source_of, written))
    read = set(re.findall(r'(?:self\.|vars\(self\)(?:\["|\.get\("))(\w+)', source))
    if hasattr(operator, "distribution"):  # its fields are read in a loop
        read.update(parameters(operator.distribution))
    return {name for name, each in parameters(operator).items() if each.field not in read}


def test_operators_read_every_attribute_but_their_hints():
    for operator in set(OPERATORS.values()):
        if operator.__module__.startswith("minigraph.") and not operator.name.endswith("_update"):
            listed = [x for name, x in OPERATOR_HINTS.items() if re.fullmatch(name, operator.name)]
            unread = unread_attributes(operator) - {"sparse_grad", "num_args"}
            assert unread == set().union(*listed), operator.name


def public_functions(path, body):
    for node in body:
        name = getattr(node, "name", "_")
        if isinstance(node, ast.ClassDef) and name[0] != "_":
            yield from public_functions(f"{path}.{name}", node.body)
        elif isinstance(node, ast.FunctionDef) and (name[0] != "_" or name.endswith("__")):
            yield f"{path}.{name}", node


def test_functions_read_every_parameter_but_their_hints():
    found = {}
    for module in MODULES.split():
        tree = ast.parse((ROOT / f"minigraph/{module}.py").read_text())
        for path, function in public_functions(module, tree.body):
            taken = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
            read = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
            # Binding has tests of its own.
            if (unread := taken - read - {"self", "cls"}) and not path.endswith("bind"):
                found[path] = unread
    assert found == FUNCTION_HINTS
