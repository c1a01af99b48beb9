"""One launch of a kernel, and what the tuned kernels' launches share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from minigraph.base import cached
from minigraph.codegen.loader import Kernel
from minigraph.codegen.structures import structure, u32
from minigraph.runtime.backend import Operand

WARP = 32
PACK_BYTES = 16  # the most that one instruction moves
MOST_ITEMS = (1 << 31) - 1  # in a tensor of a tuned kernel or a library
MOST_PARAMETER_BYTES = 4096

Divisor = structure("Divisor", size=u32, magic=u32, shift=u32)
# A kernel's compile-time settings. A string names a type.
Plan = Mapping[str, int | str]


class Launch(NamedTuple):
    """A kernel takes the structure `args`, and then a pointer for each operand."""

    kernel: Kernel
    args: Any
    operands: Sequence[Operand | None]
    blocks: int
    threads: int
    alignment: int = 1  # if an address is no multiple of this, the kernel's misaligned twin runs
    is_general: bool = False  # a general kernel loops over its blocks, so it may be given fewer


def divisor(size: int) -> Any:
    """With these, n // size is (n * magic // 2**32 + n) >> shift."""
    shift = (size - 1).bit_length()
    return Divisor(size=size, magic=(((1 << shift) - size) << 32) // size + 1, shift=shift)


def misaligned(kernel: Kernel) -> Kernel:
    return Kernel(kernel.source, f"{kernel.entry}_misaligned", (*kernel.flags, "-DMISALIGNED"))


@cached
def sized_structure(template: str, sizes: tuple[int, ...], **fields: Any) -> Any:
    """An instance of a C++ template. Its parentheses let macros take it as one argument."""
    return structure(f"decltype({template}<{', '.join(map(str, sizes))}>())", **fields)


def generated_kernel(
    header: str, name: str, plan: Plan, args: Any, pointers: Sequence[str], body: Sequence[str]
) -> Kernel:
    """A kernel around the templates in `header`, whose `body` knows its plan as `Plan`.

    ptxas may spill a few registers to fit more blocks on a processor. It does not for the kernels
    that were timed. Heavier ones have ROOMY in their plans, and ask for only one block at a time.
    """
    members = [
        f"typedef {value} {key};"
        if isinstance(value, str)
        else f"static constexpr int {key} = {int(value)};"
        for key, value in plan.items()
    ]
    parameters = ", ".join([f"const {args.__name__} args", *pointers])
    parts = [
        f'#include "{header}"',
        "\n    ".join(["struct ENTRY_plan {", *members]) + "\n};",
        f"KERNEL({plan['THREADS']}{', 1' if plan.get('ROOMY') else ''}) ENTRY({parameters}) {{",
        *(f"    {line}" for line in ("typedef ENTRY_plan Plan;", *body)),
        "}\n",
    ]
    return Kernel("\n".join(parts), name, share=True).taking(args)


def template_kernel(header: str, function: str, plan: Plan, args: Any, **pointers: str) -> Kernel:
    """A kernel that calls one template. `pointers` gives the items' type for each parameter."""
    declared = [
        f"{kind} *{'__restrict__ ' * kind.startswith('const')}{name}"
        for name, kind in pointers.items()
    ]
    call = f"{function}<Plan>(args, {', '.join(pointers)});"
    return generated_kernel(header, function, plan, args, declared, [call])
