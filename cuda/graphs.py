"""Replaying a run of kernels and library calls as one CUDA graph.

A cuDNN call costs the host about 80 microseconds, which is more than most layers take at batch 1.
A graph holds bare addresses, so there is one for each set of addresses that keeps coming back.
"""

from __future__ import annotations

import contextlib
import operator
import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from minigraph.cuda.device import Device
from minigraph.cuda.foreign import CallFailed, driver_calls, output_of
from minigraph.cuda.library import Call
from minigraph.runtime.backend import Frame

_NON_BLOCKING = 1  # otherwise any use of the null stream would spoil a capture
_RELAXED = 2  # in this mode, other threads and finalisers may allocate, free and wait meanwhile
_MOST_KEPT = 8  # sets of addresses, for each run
_MOST_CAPTURES = 3  # attempts for each set


class Recorder:
    """Captures a device's graphs. Use it inside `with device, device.lock`."""

    def __init__(self, device: Device) -> None:
        self.device = device
        # On the working stream, a capture would swallow other threads' launches.
        with device as driver:
            self._stream = driver.Stream(_NON_BLOCKING)
        device.kept.append(self._stream)
        # The garbage collector may run anywhere, so it only lists the graphs to destroy.
        self.dropped: list[int] = []

    def capture(self, issue: Call, addresses: Sequence[int]) -> int | None:
        """A graph of what `issue` queues, or None if the capture was spoiled. Nothing runs now."""
        calls, stream, graph = driver_calls(), self._stream, 0
        try:
            calls.StreamBeginCapture_v2(stream.handle, _RELAXED)
            try:
                issue(addresses, stream)
            finally:  # a capture must be ended even if it failed
                with contextlib.suppress(CallFailed):
                    graph = output_of(calls.StreamEndCapture, stream.handle)
            return output_of(calls.GraphInstantiateWithFlags, after=(graph, 0)) if graph else None
        except (CallFailed, self.device.driver.Error):
            return None  # if the fault was in the work, the direct launch reports it
        finally:
            if graph:
                calls.GraphDestroy(graph)

    def destroy_dropped(self) -> None:
        """The driver lets a graph that is still running finish first."""
        while self.dropped:
            driver_calls().GraphExecDestroy(self.dropped.pop())


@dataclass
class _Seen:
    runs: int = 0
    graph: int | None = None


class Replayed:
    """Launches directly for new addresses, and as a graph once they come again.

    `slots` are those that `issue` reads, so a new head gradient leaves forward's graph alone.
    """

    def __init__(self, recorder: Recorder, issue: Call, slots: Collection[int]) -> None:
        self._recorder, self._issue = recorder, issue
        self._addresses_in = operator.itemgetter(*slots)
        self._seen: dict[object, _Seen] = {}  # the least recently used first
        weakref.finalize(self, _drop, recorder, self._seen.values()).atexit = False

    def __call__(self, frame: Frame) -> None:
        recorder, device = self._recorder, self._recorder.device
        addresses = frame.addresses[:]
        key = self._addresses_in(addresses)
        with device, device.lock:
            self._seen[key] = seen = self._seen.pop(key, None) or _Seen()
            if len(self._seen) > _MOST_KEPT:
                _drop(recorder, [self._seen.pop(next(iter(self._seen)))])
            recorder.destroy_dropped()
            if seen.graph is None and 0 < seen.runs <= _MOST_CAPTURES:
                seen.graph = recorder.capture(self._issue, addresses)
            if seen.graph is None:
                self._issue(addresses, device.stream)
            else:
                driver_calls().GraphLaunch(seen.graph, device.stream.handle)
            seen.runs += 1


def _drop(recorder: Recorder, records: Collection[_Seen]) -> None:
    recorder.dropped.extend([seen.graph for seen in records if seen.graph])
