"""A memory plan as an SVG: arena offset against time."""

from __future__ import annotations

import itertools
import math
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from minigraph.base import require_type
from minigraph.graph.spec import format_bytes
from minigraph.inspection.plan import MemoryPlan, PlannedStep, PlannedTensor
from minigraph.inspection.report import headline
from minigraph.symbol.executor import Executor
from minigraph.viz import style
from minigraph.viz.documents import Svg

_WIDTH, _HEIGHT = 960, 380  # of the plotting area
_TOP, _RIGHT, _MARGIN = 84, 20, 8
_PROLOGUE = 70  # the width of its strip, which holds nothing of the arena
_SLANT = 55  # of the steps' names, in degrees
_FONT_SIZE = 10
_LONGEST_NAME = 100
LIVES = {
    "forward only": style.BLUE,
    "kept for backward": style.YELLOW,
    "backward only": style.SALMON,
}


def plot_memory(subject: Executor | MemoryPlan) -> Svg:
    """Draw each value in the arena as a box, as long as it lives and as high as it is large.

    A red edge marks a value that replaces its input in place. Hover over a box for its details.
    """
    require_type(subject, Executor | MemoryPlan, "subject", "an Executor or its memory_plan")
    chart = _Chart(subject if isinstance(subject, MemoryPlan) else subject.memory_plan)
    chart.draw_heading()
    chart.draw_axes()
    chart.draw_phases()
    chart.draw_tensors()
    chart.draw_peak()
    return Svg(ElementTree.tostring(chart.svg, encoding="unicode"))


def life_of(plan: MemoryPlan, tensor: PlannedTensor) -> str:
    """One of `LIVES`."""
    if plan.is_kept(tensor):
        return "kept for backward"
    return "backward only" if plan.steps[tensor.first].phase == "backward" else "forward only"


def _add(parent: Element, tag: str, text: str = "", /, **attrs: object) -> Element:
    values = {
        k.replace("_", "-"): f"{v:.2f}" if isinstance(v, float) else str(v)
        for k, v in attrs.items()
    }
    element = ElementTree.SubElement(parent, tag, values)
    element.text = style.printable(text)
    return element


def _width(text: str, size: float = _FONT_SIZE) -> float:
    return style.text_width(style.printable(text), size)


def _step_name(step: PlannedStep) -> str:
    """The names of a fused step's nodes, if they are short, and otherwise the first."""
    name = step.name or step.kernel
    if len(name) > 32 and len(step.nodes) > 1:
        name = f"{step.nodes[0]} and {len(step.nodes) - 1} more"
    return style.shortened(name, _LONGEST_NAME)


class _Chart:
    def __init__(self, plan: MemoryPlan) -> None:
        self.plan = plan
        self.first = sum(step.phase == "prologue" for step in plan.steps)
        self.start = _PROLOGUE + _MARGIN if self.first else 0
        self.step_width = (_WIDTH - self.start) / max(len(plan.steps) - self.first, 1)
        shown = range(self.first, len(plan.steps), int(21 / self.step_width) + 1)
        self.ticks = {at: f"{_step_name(plan.steps[at])} ({at})" for at in shown}
        # The margins are as large as the slanted names need.
        self.left, slant = 0.0, math.radians(_SLANT)
        reach = [_width(name) * math.cos(slant) - self.x(at) for at, name in self.ticks.items()]
        self.left = max([72.0, *reach]) + _MARGIN
        depth = max(map(_width, self.ticks.values()), default=0) * math.sin(slant)
        width, height = round(self.left + _WIDTH + _RIGHT), round(self.y(0) + depth + 42)
        self.svg = Element("svg", xmlns="http://www.w3.org/2000/svg", width=str(width))
        self.svg.attrib.update(height=str(height), viewBox=f"0 0 {width} {height}")
        self.svg.attrib.update({"font-family": style.FONT, "font-size": str(_FONT_SIZE)})
        _add(self.svg, "rect", fill="white", width=width, height=height)

    def x(self, step: float) -> float:
        return self.left + self.start + (step - self.first) * self.step_width

    def y(self, offset: float) -> float:
        return _TOP + _HEIGHT * (1 - offset / max(self.plan.arena_size, 1))

    def write(self, text: str, x: float, y: float, anchor: str = "start", **looks: object) -> None:
        _add(self.svg, "text", text, x=x, y=y, text_anchor=anchor, **looks)

    def write_in(self, text: str, x: float, y: float, upright: bool) -> None:
        turn = f"translate({x:.1f},{y:.1f})" + " rotate(-90)" * upright
        self.write(text, 0, 3.5, "middle", transform=turn, pointer_events="none")

    def draw_heading(self) -> None:
        self.write(headline(self.plan), self.left, 24, font_size=15)
        for number, (words, colour) in enumerate({**LIVES, "replaced in place": style.RED}.items()):
            x, width = self.left + 140 * number, 3 if colour == style.RED else 12
            _add(self.svg, "rect", x=x + 12 - width, y=37, width=width, height=12, fill=colour)
            self.write(words, x + 17, 47, font_size=11)

    def draw_axes(self) -> None:
        plan, svg, left, right = self.plan, self.svg, self.x(self.first), self.left + _WIDTH
        for offset in range(0, plan.arena_size + 1, 1 << max(plan.arena_size.bit_length() - 3, 6)):
            y = self.y(offset)
            _add(svg, "line", x1=left, x2=right, y1=y, y2=y, stroke=style.GREY)
            self.write(format_bytes(offset), self.left - 6, y + 3, "end")
        self.write("arena offset", self.left - 6, _TOP - 12, "end", font_weight="bold")
        for at, name in self.ticks.items():
            place = f"translate({self.x(at + 0.5) + 3:.1f},{self.y(0) + 26:.1f}) rotate(-{_SLANT})"
            self.write(name, 0, 0, "end", transform=place)
        frame = {"x": left, "y": _TOP, "width": right - left, "height": _HEIGHT}
        _add(svg, "rect", fill="none", stroke="#909090", **frame)

    def draw_phases(self) -> None:
        at, floor = self.first, self.y(0)
        for phase, steps in itertools.groupby(self.plan.steps[at:], lambda step: step.phase):
            left, at = self.x(at), at + len(list(steps))
            width = self.x(at) - left
            _add(
                self.svg,
                "rect",
                x=left,
                y=floor + 3,
                width=width,
                height=14,
                fill=style.PHASES[phase],
            )
            if _width(phase) < width:
                self.write(phase, left + width / 2, floor + 13.5, "middle")
        if self.first:
            _add(
                self.svg,
                "rect",
                x=self.left,
                y=_TOP,
                width=_PROLOGUE,
                height=_HEIGHT + 17,
                fill=style.GREY,
            )
            lines = (
                f"prologue: {self.first} step{'s' * (self.first > 1)}",
                "It runs again only when the weights change,",
                f"and keeps {format_bytes(self.plan.bytes_in('prepared'))} outside the arena.",
            )
            for number, line in enumerate(lines):
                self.write_in(line, self.left + 19 + 16 * number, _TOP + _HEIGHT / 2, upright=True)

    def draw_tensors(self) -> None:
        plan = self.plan
        pairs = [pair for step in plan.steps for pair in step.overwrites]
        replaced, replacing = {read for read, _ in pairs}, {written for _, written in pairs}
        for number, tensor in enumerate(plan.tensors):
            if tensor.offset is None:
                continue
            # Two values that share memory in one step each get half of it.
            left = self.x(tensor.first + 0.5 * (number in replacing))
            width = self.x(tensor.last + 1 - 0.5 * (number in replaced)) - left
            top = self.y(tensor.offset + tensor.size)
            height = self.y(tensor.offset) - top
            place = {"x": left, "y": top, "height": height}
            # A full border would drown the colour of a thin box.
            border = {"stroke": "#606060", "stroke_width": min(0.5, width / 5, height / 5)}
            colour = LIVES[life_of(plan, tensor)]
            box = _add(self.svg, "rect", width=width, fill=colour, **border, **place)
            life = f"{format_bytes(tensor.size)}, steps {tensor.first}-{tensor.last}"
            _add(box, "title", f"{tensor.describe()}, {life}")
            if number in replacing:
                _add(self.svg, "rect", width=min(2.0, width / 2), fill=style.RED, **place)
            self.name_box(tensor.name, left + width / 2, top + height / 2, width, height)

    def name_box(self, name: str, x: float, y: float, width: float, height: float) -> None:
        """A name is written whole or not at all."""
        for text in name, name.removesuffix("_output"):
            if min(width, height) > _FONT_SIZE and _width(text) + 4 <= max(width, height):
                self.write_in(text, x, y, upright=_width(text) + 4 > width)
                return

    def draw_peak(self) -> None:
        plan = self.plan
        if not plan.arena_size:
            self.write("Nothing needs the arena.", self.x(self.first) + 20, _TOP + 30, font_size=13)
            return
        middle = self.x(plan.peak_step + 0.5)
        band = {"x": self.x(plan.peak_step), "y": _TOP, "width": max(self.step_width, 2.0)}
        _add(self.svg, "rect", height=_HEIGHT, fill_opacity=0.2, pointer_events="none", **band)
        _add(self.svg, "path", d=f"M{middle:.1f},{_TOP} l-5,-9 h10 z")
        step = style.shortened(style.printable(_step_name(plan.steps[plan.peak_step])), 56)
        words = f"peak: {format_bytes(plan.lower_bound)} alive in {step} ({plan.peak_step})"
        half = _width(words, 12.6) / 2
        x = min(max(middle, self.left + half), self.left + _WIDTH - half)
        self.write(words, x, _TOP - 14, "middle", font_size=12, font_weight="bold")
