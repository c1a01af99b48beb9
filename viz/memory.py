"""A memory plan as an SVG: arena offset against time."""

from __future__ import annotations

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from minigraph.base import require_type
from minigraph.formats.files import PathLike, write_files
from minigraph.graph.spec import format_bytes
from minigraph.inspection.plan import MemoryPlan
from minigraph.symbol.executor import Executor
from minigraph.viz import style

_WIDTH, _HEIGHT = 960, 380  # of the plotting area
_LEFT, _TOP, _RIGHT, _BOTTOM = 80, 84, 20, 130
_CHARACTER = 5.8  # the width of one, at the size of a label
_KINDS = {
    "forward": (style.BLUE, "forward only"),
    "kept": (style.YELLOW, "kept for backward"),
    "backward": (style.SALMON, "backward only"),
}


class Svg(str):
    """The text of a picture. A notebook shows it."""

    def _repr_svg_(self) -> str:
        return str(self)

    def save(self, path: PathLike) -> None:
        write_files({path: [self.encode()]})


def plot_memory(subject: Executor | MemoryPlan) -> Svg:
    """Draw each value in the arena as a box, as long as it lives and as high as it is large.

    A red edge marks a value that replaces its input in place. Hover over a box for its details.
    """
    require_type(subject, Executor | MemoryPlan, "subject", "an Executor or its memory_plan")
    plan = subject if isinstance(subject, MemoryPlan) else subject.memory_plan
    size = {"width": _LEFT + _WIDTH + _RIGHT, "height": _TOP + _HEIGHT + _BOTTOM}
    svg = Element(
        "svg", xmlns="http://www.w3.org/2000/svg", viewBox="0 0 {width} {height}".format(**size)
    )
    svg.attrib.update(
        {"font-family": style.FONT, "font-size": "10"}, **{k: str(v) for k, v in size.items()}
    )
    _add(svg, "rect", fill="white", **size)
    chart = _Chart(plan, svg)
    chart.draw_heading()
    chart.draw_axes()
    chart.draw_peak()
    chart.draw_tensors()
    return Svg(ElementTree.tostring(svg, encoding="unicode"))


def _add(parent: Element, tag: str, text: str = "", /, **attrs: object) -> Element:
    values = {
        k.replace("_", "-"): f"{v:.1f}" if isinstance(v, float) else str(v)
        for k, v in attrs.items()
    }
    element = ElementTree.SubElement(parent, tag, values)
    element.text = style.printable(text)
    return element


def _shortened(text: str, room: float) -> str:
    fits = int(room / _CHARACTER)
    return text if len(text) <= fits else text[: fits - 1] + "…" if fits >= 6 else ""


class _Chart:
    def __init__(self, plan: MemoryPlan, svg: Element) -> None:
        self.plan, self.svg = plan, svg
        self.step_width = _WIDTH / max(len(plan.steps), 1)

    def x(self, step: float) -> float:
        return _LEFT + step * self.step_width

    def y(self, offset: float) -> float:
        return _TOP + _HEIGHT * (1 - offset / max(self.plan.arena_size, 1))

    def draw_heading(self) -> None:
        _add(self.svg, "text", str(self.plan).partition("\n")[0], x=_LEFT, y=24, font_size=15)
        for number, (colour, words) in enumerate(
            [*_KINDS.values(), (style.RED, "replaced in place")]
        ):
            x, width = _LEFT + 140 * number, 3 if colour == style.RED else 12
            _add(self.svg, "rect", x=x + 12 - width, y=37, width=width, height=12, fill=colour)
            _add(self.svg, "text", words, x=x + 17, y=47, font_size=11)

    def draw_axes(self) -> None:
        plan, svg, floor = self.plan, self.svg, self.y(0)
        tick = 1 << max(plan.arena_size.bit_length() - 3, 6)
        for offset in range(0, plan.arena_size + 1, tick):
            y = self.y(offset)
            _add(svg, "line", x1=_LEFT, x2=_LEFT + _WIDTH, y1=y, y2=y, stroke=style.GREY)
            _add(svg, "text", format_bytes(offset), x=_LEFT - 6, y=y + 3, text_anchor="end")
        _add(
            svg,
            "text",
            "arena offset",
            x=_LEFT - 6,
            y=_TOP - 12,
            text_anchor="end",
            font_weight="bold",
        )
        _add(svg, "text", "step", x=_LEFT - 40, y=floor + 18, text_anchor="end", font_weight="bold")
        for at in range(0, len(plan.steps), int(16 / self.step_width) + 1):
            place = f"translate({self.x(at + 0.5) + 3:.1f},{floor + 10:.1f}) rotate(-55)"
            name = f"{_shortened(plan.steps[at].name, 120)} ({at})"
            _add(svg, "text", name, transform=place, text_anchor="end")
        _add(
            svg,
            "rect",
            x=_LEFT,
            y=_TOP,
            width=_WIDTH,
            height=_HEIGHT,
            fill="none",
            stroke="#909090",
        )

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
            late = [plan.steps[at].phase == "backward" for at in (tensor.first, tensor.last)]
            colour, _ = _KINDS["backward" if late[0] else "kept" if late[1] else "forward"]
            place = {"x": left, "y": top, "height": height}
            box = _add(
                self.svg,
                "rect",
                width=width,
                fill=colour,
                stroke="#606060",
                stroke_width=0.5,
                **place,
            )
            life = f"{format_bytes(tensor.size)}, steps {tensor.first}-{tensor.last}"
            _add(box, "title", f"{tensor.describe()}, {life}")
            if number in replacing:
                _add(self.svg, "rect", width=2, fill=style.RED, **place)
            upright = height > width and len(tensor.name) * _CHARACTER > width - 6
            name = _shortened(tensor.name, (height if upright else width) - 6)
            if name and min(width, height) >= 11:
                turn = f"translate({left + width / 2:.1f},{top + height / 2:.1f})"
                turn += " rotate(-90)" * upright
                _add(
                    self.svg,
                    "text",
                    name,
                    y=3.5,
                    transform=turn,
                    text_anchor="middle",
                    pointer_events="none",
                )

    def draw_peak(self) -> None:
        plan = self.plan
        if not plan.arena_size:
            _add(
                self.svg,
                "text",
                "Nothing needs the arena.",
                x=_LEFT + 20,
                y=_TOP + 30,
                font_size=13,
            )
            return
        left, middle = self.x(plan.peak_step), self.x(plan.peak_step + 0.5)
        _add(
            self.svg,
            "rect",
            x=left,
            y=_TOP - 6,
            width=self.step_width,
            height=_HEIGHT + 6,
            fill="#b0b0b0",
        )
        _add(self.svg, "path", d=f"M{middle:.1f},{_TOP} l-5,-9 h10 z")
        step = _shortened(plan.steps[plan.peak_step].name, 250)
        words = f"peak: {format_bytes(plan.lower_bound)} alive in {step}"
        anchor = ("start", "middle", "middle", "end")[min(int(4 * (middle - _LEFT) / _WIDTH), 3)]
        _add(
            self.svg,
            "text",
            words,
            x=middle,
            y=_TOP - 12,
            text_anchor=anchor,
            font_size=12,
            font_weight="bold",
        )
