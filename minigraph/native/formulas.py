"""A formula as a C function: over a dense run for map.c, or over a block of rows for rows.h."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type, input_types, output_types, render
from minigraph.graph.formula import Formula


@functools.cache
def formula_kernel(formula: Formula, numbers: tuple[int, ...]) -> Kernel:
    """The inputs in `numbers` have no axes, so they are kept in registers, as constants are."""
    _, setup, loop = _parts(formula, "count", numbers)
    parameters = "i64 count, void *const *operands, const f64 *constants, i64 first"
    return _function("formula", parameters, [*setup, *loop])


@functools.cache
def row_kernel(formula: Formula) -> Kernel:
    pointers, setup, loop = _parts(formula, "columns")
    advance = [f"{name} += pitches[{n}];" for n, name in enumerate(pointers)]
    each_row = [f"    {line}" for line in (*loop, *advance)]
    parameters = (
        "i64 rows, i64 columns, void *const *operands, const i64 *pitches, const f64 *constants"
    )
    lines = [*setup, "for (i64 row = 0; row < rows; row++) {", *each_row, "}"]
    return _function("rows", parameters, lines)


def _parts(
    formula: Formula, count: str, numbers: Sequence[int] = ()
) -> tuple[list[str], list[str], list[str]]:
    """The operands' names, the statements that come first, and the loop over `count` elements."""
    kinds = {f"in{n}": f"const {c_type(t)}" for n, t in enumerate(input_types(formula))}
    kinds |= {f"out{n}": c_type(t) for n, t in enumerate(output_types(formula))}
    pointers = [f"{kind} *{name} = operands[{n}];" for n, (name, kind) in enumerate(kinds.items())]
    uniform, varying = render(formula, "in{}[i]", "constants[{}]", "first + i", numbers)
    loop = [
        f"INDEPENDENT for (i64 i = 0; i < {count}; i++) {{",
        *(f"    {line}" for line in varying),
        *(f"    out{n}[i] = v{result};" for n, result in enumerate(formula.results)),
        "}",
    ]
    return list(kinds), pointers + uniform, loop


def _function(entry: str, parameters: str, lines: Sequence[str]) -> Kernel:
    head = f'#include "kernel.h"\nvoid ENTRY({parameters}) {{'
    return Kernel("\n    ".join([head, *lines]) + "\n}\n", entry, share=True)
