"""`mx.profiler`: what ran and when, as a trace that Chrome and Perfetto show.

Each step of a program is one event. It is named after all the operators that were fused into it.
"""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, Self

from minigraph.base import MXNetError, require_choice
from minigraph.compat.paths import complete
from minigraph.formats.files import write_files
from minigraph.graph.node import Node
from minigraph.runtime.trace import LISTENERS, Kind

__all__ = [
    "Counter",
    "Domain",
    "Event",
    "Frame",
    "Marker",
    "Task",
    "dump",
    "dump_profile",
    "dumps",
    "pause",
    "profiler_set_config",
    "profiler_set_state",
    "resume",
    "set_config",
    "set_state",
]

_DEFAULTS: dict[str, Any] = {
    "filename": "profile.json",
    "profile_all": False,
    "profile_symbolic": True,
    "profile_imperative": True,
    "continuous_dump": False,
}
_HINTS = "profile_memory", "profile_api", "aggregate_stats", "dump_period", "profile_process"
_KINDS: tuple[Kind, ...] = "symbolic", "imperative"
_COLUMNS = {
    "Count": "Total Count",
    "Total": "Time (ms)",
    "Min": "Min Time (ms)",
    "Max": "Max Time (ms)",
    "Avg": "Avg Time (ms)",
}


class _Recorder:
    def __init__(self) -> None:
        self.config, self.process = dict(_DEFAULTS), os.getpid()
        self.is_running = self.is_paused = False
        self.events: list[dict[str, Any]] = []
        self.saved_to: object = None
        self.count_saved = 0  # the events that are in that file
        self.durations: dict[str, dict[str, list[float]]] = {}  # by category and name, in ms

    def switch(self, is_running: bool, is_paused: bool = False) -> None:
        self.is_running, self.is_paused = is_running, is_paused
        LISTENERS.clear()
        for kind in _KINDS if is_running and not is_paused else ():
            if self.config["profile_all"] or self.config[f"profile_{kind}"]:
                LISTENERS[kind] = self.add_step

    def add(self, phase: str, category: str, name: str, start: float, **more: Any) -> None:
        if self.is_running and not self.is_paused:
            place = {"pid": os.getpid(), "tid": threading.get_native_id(), "ts": start * 1e6}
            self.events.append({"ph": phase, "cat": category, "name": name, **place, **more})
            if "dur" in more:
                self.durations.setdefault(category, {}).setdefault(name, []).append(
                    more["dur"] / 1e3
                )

    def add_step(self, node: Node, start: float, end: float) -> None:
        operators = (f"{'_backward_' * x.backward}{x.operator}" for x in node.origins)
        details = {"nodes": [origin.label for origin in node.origins], "kernel": node.op.name}
        name = "+".join(dict.fromkeys(operators))
        self.add("X", "operator", name, start, dur=(end - start) * 1e6, args=details)

    def save(self) -> None:
        events = list(self.events)
        text = json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})
        write_files({self.config["filename"]: [text.encode()]})
        self.saved_to, self.count_saved = self.config["filename"], len(events)

    def save_rest(self) -> None:
        if len(self.events) > self.count_saved and os.getpid() == self.process:
            self.save()


_recorder = _Recorder()
atexit.register(_recorder.save_rest)


def set_config(**kwargs: Any) -> None:
    """Set `filename`, and what is recorded: `profile_symbolic`, `profile_imperative` or both,
    which is `profile_all`. With `continuous_dump`, stopping also writes the file."""
    for key in kwargs:
        require_choice(key, (*_DEFAULTS, *_HINTS), "a setting of the profiler")
    _recorder.config = {**_DEFAULTS, **kwargs}
    _recorder.switch(_recorder.is_running, _recorder.is_paused)


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    require_choice(state, ("run", "stop"), "state")
    if _is_worker(profile_process):
        _recorder.switch(state == "run")
        if state == "stop" and _recorder.config["continuous_dump"]:
            _recorder.save_rest()


def pause(profile_process: str = "worker") -> None:
    if _is_worker(profile_process):
        _recorder.switch(_recorder.is_running, is_paused=True)


def resume(profile_process: str = "worker") -> None:
    if _is_worker(profile_process):
        _recorder.switch(_recorder.is_running)


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Write the trace. If `finished`, stop, and let the next run start a new one.

    A trace that has not been written by the time the process ends is written then.
    """
    if _is_worker(profile_process):
        if _recorder.events or _recorder.saved_to != _recorder.config["filename"]:
            _recorder.save()
        if finished:
            _recorder.switch(False)
            _recorder.events, _recorder.count_saved = [], 0


def dumps(
    reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False
) -> str:
    """The count and times of each operator and each task, as a table or as "json"."""
    require_choice(format, ("table", "json"), "format")
    require_choice(sort_by, [key.lower() for key in _COLUMNS], "sort_by")
    tables = {}
    for category, durations in list(_recorder.durations.items()):
        rows = [(name, _statistics(times)) for name, times in list(durations.items())]
        rows.sort(key=lambda row: row[1][sort_by.title()], reverse=not ascending)
        tables[category] = dict(rows)
    if reset:
        _recorder.durations = {}
    if format == "json":
        return json.dumps({"Time": tables, "Memory": {}, "Unit": {"Time": "ms", "Memory": "kB"}})
    return "\n".join(["Profile Statistics:", *_lines(tables), ""])


def _statistics(times: list[float]) -> dict[str, float]:
    values = len(times), sum(times), min(times), max(times), sum(times) / len(times)
    return dict(zip(_COLUMNS, values, strict=True))


def _lines(tables: dict[str, dict[str, dict[str, float]]]) -> Iterator[str]:
    for category, rows in tables.items():
        width = max(len(name) for name in ("Name", *rows))
        yield from (category, "=" * len(category))
        yield "Name".ljust(width) + "".join(f"{title:>16}" for title in _COLUMNS.values())
        for name, row in rows.items():
            count, *times = row.values()
            yield f"{name:{width}}{count:16}" + "".join(f"{each:16.4f}" for each in times)
        yield ""


def _is_worker(profile_process: str) -> bool:
    """A job has no servers, so there is nothing to tell them."""
    require_choice(profile_process, ("worker", "server"), "profile_process")
    return profile_process == "worker"


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    """The older form of `set_config`."""
    require_choice(mode, ("all", *_KINDS), "mode")
    set_config(filename=filename, **{f"profile_{kind}": mode in (kind, "all") for kind in _KINDS})


profiler_set_state, dump_profile = set_state, dump


class Domain:
    """A category for a script's own tasks, frames, counters and markers."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return self.name

    def new_task(self, name: str) -> Task:
        return Task(self, name)

    def new_frame(self, name: str) -> Frame:
        return Frame(self, name)

    def new_counter(self, name: str, value: int | None = None) -> Counter:
        return Counter(self, name, value)

    def new_marker(self, name: str) -> Marker:
        return Marker(self, name)


class _Named:
    def __init__(self, domain: Domain, name: str) -> None:
        self.domain, self.name = domain, name

    def __str__(self) -> str:
        return self.name


class Task(_Named):
    """The time from `start` to `stop`."""

    _start: float | None = None

    def start(self) -> None:
        self._start = time.perf_counter()

    def stop(self) -> None:
        start, self._start = self._start, None
        if start is None:
            raise MXNetError(f"{self.name!r} was stopped without having been started")
        _recorder.add(
            "X", str(self.domain), self.name, start, dur=(time.perf_counter() - start) * 1e6
        )


class Frame(Task):
    """A task that recurs, such as a batch."""


class Event(Task):
    """A task without a domain."""

    def __init__(self, name: str) -> None:
        super().__init__(Domain("event"), name)


class Counter(_Named):
    """A number that the trace shows as a curve."""

    _value = 0

    def __init__(self, domain: Domain, name: str, value: int | None = None) -> None:
        super().__init__(domain, name)
        if value is not None:
            self.set_value(value)

    def set_value(self, value: int) -> None:
        self._value = int(value)
        values = {self.name: self._value}
        _recorder.add("C", str(self.domain), self.name, time.perf_counter(), args=values)

    def increment(self, delta: int = 1) -> None:
        self.set_value(self._value + delta)

    def decrement(self, delta: int = 1) -> None:
        self.increment(-delta)

    def __iadd__(self, delta: int) -> Self:
        self.increment(delta)
        return self

    def __isub__(self, delta: int) -> Self:
        self.decrement(delta)
        return self


class Marker(_Named):
    """An instant."""

    def mark(self, scope: str = "process") -> None:
        scopes = {"global": "g", "process": "p", "thread": "t", "task": "t", "marker": "t"}
        require_choice(scope, scopes, "scope")
        _recorder.add("i", str(self.domain), self.name, time.perf_counter(), s=scopes[scope])


complete(sys.modules[__name__])
