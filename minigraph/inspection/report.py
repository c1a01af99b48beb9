"""A memory plan as text: its peak first, and then every value."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from minigraph.graph.spec import format_bytes

if TYPE_CHECKING:
    from minigraph.inspection.plan import MemoryPlan

LARGEST = 5  # of the values that are alive at the peak, so many are named


def headline(plan: MemoryPlan) -> str:
    return (
        f"Arena {format_bytes(plan.arena_size)}, lower bound {format_bytes(plan.lower_bound)}, "
        f"without reuse {format_bytes(plan.size_without_reuse)}"
    )


def report(plan: MemoryPlan, advice: Sequence[str] = (), width: int = 80) -> str:
    """No line is longer than `width`. The lines of `advice` end the summary."""
    rows = [*_summary(plan), *(("", line) for line in advice), ("", ""), *_details(plan)]
    return "\n".join(line for start, text in rows for line in _wrapped(start, text, width))


def _summary(plan: MemoryPlan) -> Iterator[tuple[str, str]]:
    yield "", headline(plan)
    outside = {
        "bound arrays": plan.bytes_in("input"),
        "gradients": plan.bytes_in("gradient"),
        "outputs": plan.bytes_in("output"),
        "prepared weights": plan.bytes_in("prepared"),
    }
    sizes = [f"{words} {format_bytes(size)}" for words, size in outside.items() if size]
    yield "Beside it: ", ", ".join(sizes) or "nothing"
    if not plan.arena_size:
        return
    step, alive = plan.steps[plan.peak_step], plan.alive_at(plan.peak_step)
    place = f"step {plan.peak_step} of {len(plan.steps)}, {step.name} ({step.kernel})"
    yield "Peak: ", f"{format_bytes(plan.lower_bound)} in {place}"
    if step.runs > 1:
        yield "", f"That step runs {step.runs} times, on a slice of the batch each time."
    kept = sum(tensor.size for tensor in alive if plan.is_kept(tensor))
    share = f", of which {format_bytes(kept)} is kept for backward" if kept else ""
    yield "", f"Alive at the peak: {len(alive)} value{'s' * (len(alive) > 1)}{share}"
    for tensor in alive[:LARGEST]:
        yield f"{format_bytes(tensor.size):>12}  ", f"{tensor.name} {tensor.spec}"
    if rest := alive[LARGEST:]:
        yield f"{format_bytes(sum(tensor.size for tensor in rest)):>12}  ", f"{len(rest)} more"


def _details(plan: MemoryPlan) -> Iterator[tuple[str, str]]:
    digits = max(len(str(plan.arena_size)), len("offset"))
    span = max(2 * len(str(len(plan.steps))) + 1, len("steps"))
    yield f"{'offset':>{digits}} {'bytes':>{digits}}  {'steps':{span}}  ", "tensor"
    for tensor in (tensor for tensor in plan.tensors if tensor.offset is not None):
        life = f"{tensor.first}-{tensor.last}"
        yield f"{tensor.offset:{digits}} {tensor.size:{digits}}  {life:{span}}  ", tensor.name
    yield "In place: ", ", ".join(plan.inplace) or "nothing"
    for name, why in plan.not_inplace.items():
        yield "Not in place: ", f"{name}, as {why}"


class _Wrapper(textwrap.TextWrapper):
    """A line may also break between the names of fused nodes, but not at a hyphen in a name."""

    wordsep_re = re.compile(r"(\s+|[^\s+]*\+)")


def _wrapped(start: str, text: str, width: int) -> list[str]:
    indent = " " * (len(start) or 4)
    return _Wrapper(max(width, len(indent) + 10), start, indent).wrap(text) or [start]
