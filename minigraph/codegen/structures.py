"""Kernels' arguments, as structures whose layout the compiler checks against Python's."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from minigraph.families.sweep import Axis, as_three_axes

i32, u32, i64, f64 = ctypes.c_int32, ctypes.c_uint32, ctypes.c_int64, ctypes.c_double


def structure(name: str, /, **fields: Any) -> Any:
    """The twin of the C structure `name`. Make one by naming its fields; the others are zero."""
    members = {"_fields_": [*fields.items()], "__slots__": ()}  # so a misspelt field is an error
    return type(name, (ctypes.Structure,), members)


@functools.cache
def layout_checks(kind: Any) -> str:
    """C that compiles only if the structure of this name, and those in it, have these layouts."""
    name, inner = kind.__name__, []
    facts = [f"sizeof({name}) == {ctypes.sizeof(kind)}"]
    for field, member in kind._fields_:
        facts.append(f"offsetof({name}, {field}) == {getattr(kind, field).offset}")
        while issubclass(member, ctypes.Array):
            member = member._type_
        if issubclass(member, ctypes.Structure):
            inner += layout_checks(member).splitlines()
    own = f'static_assert({" && ".join(facts)}, "Python lays out this structure differently");'
    return "\n".join([*dict.fromkeys(inner), own, ""])


AxisArgs = structure("Axis", **dict.fromkeys(Axis._fields, i64))
THREE_AXES = dict.fromkeys(("depth", "height", "width"), AxisArgs)
ConvolveArgs = structure(
    "ConvolveArgs",
    **THREE_AXES,
    pixels=i64,
    groups=i64,
    channels=i64,
    pixel_stride=i64,
    filters=i64,
    vectors=i64,
    pixels_per_chunk=i64,
)


def three_axes(sweep: Sequence[Axis]) -> dict[str, Any]:
    """The fields depth, height and width."""
    axes = (AxisArgs(**axis._asdict()) for axis in as_three_axes(sweep))
    return dict(zip(THREE_AXES, axes, strict=True))
