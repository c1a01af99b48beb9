"""A call of a program: the tensors that it works on, its arena, and its random key."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from minigraph.base import UINT8
from minigraph.graph.spec import TensorSpec
from minigraph.runtime import keys
from minigraph.runtime.backend import Runner, allocate
from minigraph.runtime.context import Context
from minigraph.runtime.program import ARENA_SLOT, Bound, Program, Runners
from minigraph.runtime.tensor import Storage, Tensor


class Arena(Tensor):
    """The memory of the values between steps. Calls may take turns in one, and it grows to fit."""

    __slots__ = ("holder", "lock", "size")

    def __init__(self, ctx: Context) -> None:
        super().__init__(Storage(ctx, 0, None), TensorSpec((0,), UINT8))
        self.lock, self.size = threading.Lock(), 0
        self.holder: object = None  # the token of the call whose forward pass left its values here

    def grow(self, size: int) -> None:
        memory = allocate(self.storage.ctx, TensorSpec((size,), UINT8))
        super().__init__(memory.storage, memory.spec)
        self.size, self.holder = size, None


class Call:
    """It can run forward and backward many times. One thread at a time may use it."""

    def __init__(self, program: Program, runners: Runners, arena: Arena, bound: Bound) -> None:
        self.program, self.arena, self._runners = program, arena, runners
        self.frame = program.new_frame(arena.storage.ctx, bound)
        tensors, self._token = self.frame.tensors, object()
        tensors[ARENA_SLOT], self._size = arena, program.allocation.arena_size
        self._key = tensors.get(program.key_slot)
        self._written = [tensors[slot].storage for slot in program.written]
        self._watched = [tensors[slot] for slot in program.watched]
        self._versions: list[int] | None = None
        self._old_states = {x: allocate(arena.storage.ctx, tensors[x].spec) for x in program.reread}

    def rebind(self, bound: Bound) -> None:
        """Put in other tensors of the same specs. What was prepared from the old ones is stale."""
        frame, program = self.frame, self.program
        for role, tensors in bound.items():
            for home, slot in program.homes(role):
                if frame.tensors[slot] is not (tensor := tensors[home.number]):
                    frame.fill(slot, tensor)
        self._written = [frame.tensors[slot].storage for slot in program.written]
        for at, slot in enumerate(program.watched):
            old, new = self._watched[at], frame.tensors[slot]
            if self._versions and (old.storage is not new.storage or old.offset != new.offset):
                self._versions[at] = -1
            self._watched[at] = new

    def reserve(self) -> Arena:
        """Lock the arena, at its full size. If it is busy, the call leaves for one of its own."""
        while not self.arena.lock.acquire(False):
            self.frame.tensors[ARENA_SLOT] = self.arena = Arena(self.arena.storage.ctx)
        arena = self.arena
        if arena.size < self._size:
            try:
                arena.grow(self._size)
            except BaseException:
                arena.lock.release()
                raise
        self.frame.addresses[ARENA_SLOT] = arena.address
        return arena

    def forward(self) -> None:
        if self._key:
            self._key.write(keys.next_key())
        if self._old_states:
            self.remember_states()
        arena = self.reserve()
        try:
            arena.holder = None
            if self._runners.preparations:
                self._prepare()
            self._run(self._runners.forward, self._written)
            arena.holder = self._token
        finally:
            arena.lock.release()

    def remember_states(self) -> None:
        """Backward must read the states that forward read, and not the values that it leaves."""
        for slot, old in self._old_states.items():
            old.storage.receive(0, self.frame.tensors[slot])

    def backward(self) -> None:
        """The heads must be in the frame. Forward is replayed if its values are gone."""
        frame, arena = self.frame, self.reserve()
        states = {slot: frame.tensors[slot] for slot in self._old_states}
        try:
            holder, arena.holder = arena.holder, None  # backward overwrites the saved values
            for slot, old in self._old_states.items():
                frame.fill(slot, old)
            if holder is not self._token:
                self._run(self._runners.replay, self._written)
            written = [frame.tensors[slot].storage for slot in self.program.written_backward]
            self._run(self._runners.backward, written)
        finally:
            for slot, state in states.items():
                frame.fill(slot, state)
            arena.lock.release()

    def _run(self, run: Runner, written: Sequence[Storage]) -> None:
        for storage in written:
            storage.version += 1
        run(self.frame)
        for storage in written:  # another thread may have prepared weights from them meanwhile
            storage.version += 1

    def _prepare(self) -> None:
        """Run those parts of the prologue whose inputs may have changed."""
        versions = [-1 if x.storage.shared else x.storage.version for x in self._watched]
        if versions != (old := self._versions) or -1 in versions:
            for run, own in self._runners.preparations:
                if old is None or versions[own] != old[own] or -1 in versions[own]:
                    run(self.frame)
            self._versions = versions
