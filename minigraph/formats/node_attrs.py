"""A node's attributes between MXNet's many files and minigraph's operators, in both directions."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

from minigraph.base import ELEMENT_TYPES
from minigraph.formats.values import OTHER_TYPES
from minigraph.graph.attributes import (
    HIDDEN_KEYS,
    format_value,
    is_hidden,
    parameters,
    stored_key,
)
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Op

# MXNet 0.8 wrote no version. The other two are the first that need no such upgrade.
UNVERSIONED, _SAVES_INITIALIZERS, _NEGATIVE_AXES = 800, 904, 905
# MXNet checks no keys on these, or did not before 1.7, so any note may be saved on them plainly.
_UNCHECKED = re.compile(r"_\w+_scalar|smooth_l1|make_loss|\w+RegressionOutput")
# Parameters that minigraph's operator takes over from its base, and MXNet's lacks.
_INHERITED = {
    "_contrib_SyncBatchNorm": ("axis", "cudnn_off", "min_calib_range", "max_calib_range"),
    "Pooling_v1": ("cudnn_off", "p_value", "count_include_pad", "layout"),
}
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")
_TYPE_CODES = {str(code): str(ELEMENT_TYPES[own].code) for code, (_, own) in OTHER_TYPES.items()}


def upgrade_variable(attrs: dict[str, str]) -> None:
    """A variable of a type that minigraph lacks gets the type that its array is loaded in."""
    if attrs.get("__dtype__") in _TYPE_CODES:
        attrs["__dtype__"] = _TYPE_CODES[attrs["__dtype__"]]


def upgrade_attrs(
    operator: type[Op], attrs: dict[str, str], notes: Collection[str], version: int
) -> None:
    """Make `attrs` say what the file meant. `notes` are the keys known not to be parameters."""
    known = parameters(operator)
    takes_any = not known or _UNCHECKED.fullmatch(operator.name)
    for key in [key for key in attrs if not is_hidden(key) and key not in known]:
        if takes_any or key in notes or key.endswith(HIDDEN_KEYS):
            attrs[f"__{key}__"] = attrs.pop(key)
    # minigraph 0.1 saved the scalar of `x + True` so.
    if "scalar" in known and attrs.get("scalar") in ("True", "False"):
        attrs["scalar"] = str(int(attrs["scalar"] == "True"))
    all_axes = version < _NEGATIVE_AXES and attrs.get("axis") == "-1"
    if all_axes and operator.name in ("argmax", "argmin"):
        del attrs["axis"]
    if operator.name == "amp_cast" and attrs.get("dtype") == "bfloat16":
        attrs["dtype"] = "float32"


def upgrade_inputs(op: Op, inputs: Sequence[Entry], attrs: dict[str, str], version: int) -> None:
    """Give an operator's variables what old files left out, or put on the operator."""
    for slot, (node, _) in zip(op.input_names(), inputs, strict=True):
        if not node.is_variable:
            continue
        if version < _SAVES_INITIALIZERS:
            node.attrs = {**op.input_attrs(slot), **node.attrs}
        for key in HIDDEN_KEYS:
            if value := attrs.pop(f"__{slot}_{key}__", None):  # such as weight_lr_mult
                node.attrs = {**node.attrs, stored_key(key): value}


def saved_attrs(node: Node) -> dict[str, str]:
    """The attributes as MXNet can parse them. It refuses a whole file for a 2.0 in place of a 2."""
    attrs = dict(node.attrs)
    for key, parameter in () if node.is_variable else parameters(type(node.op)).items():
        if key not in attrs:
            continue
        value = getattr(node.op, parameter.field)
        inherited = key in _INHERITED.get(node.op.name, ())
        if value == parameter.default and (inherited or (key == "dtype" and value is None)):
            del attrs[key]
        elif not _is_plain(attrs[key], value):
            attrs[key] = format_value(value)
    if node.op.name == "_contrib_SyncBatchNorm":
        attrs.setdefault("key", node.name)  # MXNet requires one, and it must be the layer's own
    return dict(sorted(attrs.items()))


def _is_plain(text: str, value: Any) -> bool:
    """Whether `text` is another spelling of `value` that MXNet writes too."""
    if isinstance(value, tuple):
        return len(value) == 1 and isinstance(value[0], int) and text == str(value[0])
    return isinstance(value, float) and bool(_DECIMAL.fullmatch(text))
