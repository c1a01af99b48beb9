"""The walk back along a tape, and the sums of gradients on the way."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from minigraph.base import MXNetError
from minigraph.families.copy import Copy, Piece, Region
from minigraph.graph.registry import lookup
from minigraph.ndarray.calls import apply_operator, zero_tensor
from minigraph.ndarray.imperative import copy_tensor, invoke
from minigraph.ndarray.moves import copy, fitted
from minigraph.ndarray.tape import (
    Leaf,
    Part,
    Record,
    Source,
    Value,
    gradient_spec,
    history_of,
    modes,
    source_of,
    view,
)
from minigraph.runtime.backend import allocate
from minigraph.runtime.tensor import Tensor


class _Sums:
    """Each value's gradient so far. A sum that nothing else holds is added to in place."""

    def __init__(self) -> None:
        self.totals: dict[Record, dict[int, Value]] = {}
        self._own: set[Source] = set()
        self._add = lookup("elemwise_add")()
        self._spelling = repr(self._add)

    def start_in(self, source: Source, place: Tensor) -> None:
        """Let a sum go on in a variable's own gradient array."""
        self.totals[source[0]] = {0: Value(place)}
        self._own.add(source)

    def add(self, source: Source, share: Value | Part) -> None:
        record, position = source
        totals = self.totals.setdefault(record, {})
        if isinstance(share, Part):
            if not modes.recording and gradient_spec(source, share.whole) == share.whole:
                return self._add_part(source, share)
            share = _padded(share)
        if type(record) is Leaf:
            grad = record.grad._tensor
            share = fitted(share, grad.storage.ctx, grad.spec)
        total = totals.get(position)
        if total is None:
            totals[position] = share
        elif source in self._own:
            self._add_to(total._tensor, share._tensor)
        else:
            totals[position] = apply_operator(self._add, total, share)
            if not modes.recording:
                self._own.add(source)

    def _add_part(self, source: Source, part: Part) -> None:
        totals, share = self.totals[source[0]], part.values._tensor
        if source not in self._own:
            total, ctx = totals.get(source[1]), share.storage.ctx
            totals[source[1]] = (
                Value(zero_tensor(ctx, part.whole)) if total is None else copy(total)
            )
            self._own.add(source)
        place = view(totals[source[1]], share.spec.shape, part.start)._tensor
        self._add_to(place, fitted(part.values, place.storage.ctx, place.spec)._tensor)

    def _add_to(self, total: Tensor, share: Tensor) -> None:
        ctx = total.storage.ctx
        (result,) = invoke(self._add, [total, share], ctx, [total], False, self._spelling)
        copy_tensor(result, total)


def _padded(part: Part) -> Value:
    whole = Region.whole((part.values._tensor.spec.size,))
    piece = Piece(0, whole, whole._replace(offset=part.start))
    return apply_operator(Copy(part.whole.shape, (piece,)), part.values)


def backward(
    heads: Sequence[Value],
    head_grads: Sequence[Value | None],
    retain_graph: bool,
    train_mode: bool,
    variables: Sequence[Value] | None = None,
    create_graph: bool = False,
) -> list[Value]:
    """Return the gradients of `variables`, or else store those of all the marked arrays."""
    before = modes.recording, modes.training, modes.retaining
    modes.recording, modes.training = bool(create_graph), bool(train_mode)
    modes.retaining = bool(retain_graph)
    try:
        roots, sums = [*map(_root, heads)], _Sums()
        seeds = [*map(_seed, heads, roots, head_grads)]
        records = _reachable(roots)
        if variables is None:
            _store_gradients(records, roots, seeds, sums)
            return []
        for root, seed in zip(roots, seeds, strict=True):
            sums.add(root, seed)
        return _find_gradients(records, variables, sums)
    finally:
        modes.recording, modes.training, modes.retaining = before


def _root(head: Value) -> Source:
    if (source := history_of(head)) is None:
        raise MXNetError(
            "this array has no gradient, as it was not recorded, or not made from a variable",
            "call attach_grad on the variables, and compute it inside `with autograd.record():`",
        )
    source[0].is_exact = True
    return source


def _seed(head: Value, root: Source, given: Value | None) -> Value:
    ctx, spec = head._tensor.storage.ctx, head._tensor.spec
    if given is None:
        given = Value(allocate(ctx, spec))
        given._tensor.write(1)
    elif given._tensor.spec.shape != spec.shape:
        shape = given._tensor.spec.shape
        raise MXNetError(f"a head has shape {spec.shape}, but its gradient has shape {shape}")
    return fitted(given, ctx, spec)


def _reachable(roots: Sequence[Source]) -> list[Record]:
    """The newest first, so that each comes before those that made its inputs."""
    stack = list({record for record, _ in roots})
    found = set(stack)
    while stack:
        record = stack.pop()
        if record.sources is None:
            raise MXNetError(
                f"an earlier backward has freed the record of {record.name}",
                "give that one retain_graph=True, or pass all the heads to one autograd.backward",
            )
        for source in record.sources:
            if source and source[0] not in found:
                found.add(source[0])
                stack.append(source[0])
    return sorted(found, key=lambda record: -record.number)


def _store_gradients(
    records: Sequence[Record], roots: Sequence[Source], seeds: Sequence[Value], sums: _Sums
) -> None:
    leaves = [x for x in records if type(x) is Leaf and x.request != "null"]
    # A gradient array is written as the walk goes, unless the walk also reads it.
    read = {tensor.storage for record in records for tensor in record.reads()}
    read.update([seed._tensor.storage for seed in seeds])
    places: dict[Record, Tensor] = {}
    for leaf in leaves:
        grad = leaf.grad._tensor
        if leaf.request == "add":
            sums.start_in((leaf, 0), copy(leaf.grad)._tensor if grad.storage in read else grad)
        elif grad.storage not in read:
            places[leaf] = grad
    for root, seed in zip(roots, seeds, strict=True):
        sums.add(root, seed)
    _walk(records, set(records), (), sums, places)
    for leaf in leaves:
        grad, total = leaf.grad._tensor, sums.totals.get(leaf, {}).get(0)
        if total is None:
            grad.write(0)
        else:
            copy_tensor(total._tensor, grad)
        leaf.is_fresh = True


def _find_gradients(
    records: Sequence[Record], variables: Sequence[Value], sums: _Sums
) -> list[Value]:
    sources = [source_of(variable) for variable in variables]
    ends, reached = {source[0] for source in sources if source}, set(records)
    for number, source in enumerate(sources):
        if source is None or source[0] not in reached:
            raise MXNetError(
                f"the heads were not recorded from variable {number}",
                "call its attach_grad before it is used inside `with autograd.record():`",
            )
    useful = set(ends)
    for record in reversed(records):
        if any(source and source[0] in useful for source in record.sources or ()):
            useful.add(record)
    _walk(records, useful, ends, sums, {})
    results = []
    for variable, source in zip(variables, sources, strict=True):
        assert source
        ctx, spec = variable._tensor.storage.ctx, gradient_spec(source, variable._tensor.spec)
        total = sums.totals.get(source[0], {}).get(source[1])
        results.append(Value(zero_tensor(ctx, spec)) if total is None else copy(total, ctx, spec))
    return results


def _walk(
    records: Sequence[Record],
    useful: Collection[Record],
    ends: Collection[Record],
    sums: _Sums,
    free_places: dict[Record, Tensor],
) -> None:
    """Take gradients back to the `useful` records. Those of `ends`, and of variables, are kept."""
    totals = sums.totals
    for record in records:
        sources = record.sources
        if not sources:
            continue
        heads = totals.get(record, {}) if record in ends else totals.pop(record, {})
        wanted = [(n, x) for n, x in enumerate(sources) if x and x[0] in useful]
        if wanted and (heads or record.is_loss):
            places = {
                n: None if source[0] in totals else free_places.pop(source[0], None)
                for n, source in wanted
            }
            shares = record.backward(heads, places)
            for number in record.exact_inputs():
                if source := sources[number]:
                    source[0].is_exact = True
            for number, source in wanted:
                share, place = shares.get(number), places[number]
                if isinstance(share, Value) and share._tensor is place:
                    sums.start_in(source, place)
                elif share is not None:
                    sums.add(source, share)
        if wanted and not modes.retaining:
            record.release()
