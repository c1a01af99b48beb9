"""Symbol JSON: written so that MXNet 1.9 reads it, and read in every form since 0.7."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from minigraph.base import MXNetError
from minigraph.formats import node_attrs
from minigraph.formats.kinds import JSON, START_BYTES, identify
from minigraph.graph.attributes import (
    MAX_ITEMS,
    MAX_NESTING,
    format_value,
    make_op,
    parameters,
    parse_int,
    stored_key,
)
from minigraph.graph.names import numbered_names
from minigraph.graph.node import Entry, Node, ancestors
from minigraph.graph.op import Op, Shapes, Types, Variable
from minigraph.graph.registry import OPERATORS

# MXNet upgrades a file by this number, so it names the MXNet whose format this is.
MXNET_VERSION = 10901
_AMP_CASTS = ("amp_cast", "amp_multicast")


@dataclass(frozen=True)
class Missing(Op):
    """Stands for an operator that minigraph lacks. It has the outputs that the graph reads."""

    operator: str
    inputs: int
    outputs: int = 1

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.operator

    def input_names(self) -> Sequence[str]:
        return numbered_names("arg", self.inputs)

    def output_names(self) -> Sequence[str]:
        return numbered_names("output", self.outputs) if self.outputs > 1 else ("output",)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return [], []

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return [], []


def dumps(outputs: Sequence[Entry]) -> str:
    nodes = ancestors(outputs)
    numbers = {node: number for number, node in enumerate(nodes)}

    def references(entries: Sequence[Entry]) -> list[list[int]]:
        return [[numbers[entry.node], entry.position, 0] for entry in entries]

    records, row_pointers = [], [0]
    for node in nodes:
        saved = node_attrs.saved_attrs(node)
        attrs = {"attrs": saved} if saved else {}
        record = {"op": node.op.name, "name": node.name, **attrs, "inputs": references(node.inputs)}
        records.append(json.dumps(record, ensure_ascii=False))
        row_pointers.append(row_pointers[-1] + len(node.op.output_names()))
    fields = {
        "nodes": "[\n    " + ",\n    ".join(records) + "\n  ]",
        "arg_nodes": json.dumps([numbers[node] for node in nodes if node.is_variable]),
        "node_row_ptr": json.dumps(row_pointers),
        "heads": json.dumps(references(outputs)),
        "attrs": json.dumps({"mxnet_version": ["int", MXNET_VERSION]}),
    }
    whole = "{\n" + ",\n".join(f'  "{key}": {text}' for key, text in fields.items()) + "\n}"
    # UTF-8 cannot hold half a surrogate pair, but JSON's escape for it is also Python's.
    return whole.encode(errors="backslashreplace").decode()


def without_amp_casts(outputs: Sequence[Entry]) -> list[Entry]:
    """A copy of the graph. As in MXNet, a cast that is an output stays, and keeps its name."""
    copies: dict[Node, Node] = {}

    def source(entry: Entry) -> Entry:
        copy = copies[entry.node]
        is_cast = copy.op.name in _AMP_CASTS
        return copy.inputs[entry.position] if is_cast else Entry(copy, entry.position)

    for node in ancestors(outputs):
        copies[node] = node.with_inputs(map(source, node.inputs))
    return [Entry(copies[node], position) for node, position in outputs]


def loads(text: str | bytes, to_look_at: bool = False) -> list[Entry]:
    """Return the outputs of the graph that `text` describes.

    In a graph that is only `to_look_at`, an operator that minigraph lacks becomes `Missing`.
    """
    document = _parse(text)
    records, version = document["nodes"], _version(document)
    for number, record in enumerate(records):
        if not isinstance(record, dict) or not all(
            isinstance(record.get(key), str) for key in ("op", "name")
        ):
            raise MXNetError(f"node {number} is not an object with an 'op' and a 'name'")
    missing = sorted({record["op"] for record in records} - {Variable.name, *OPERATORS})
    if missing and not to_look_at:
        raise MXNetError(
            f"the graph uses operators that minigraph lacks: {', '.join(map(_shown, missing))}",
            "register operators of these names before loading it",
        )
    nodes: list[_Read] = []
    for record in records:
        try:
            node = _read_node(record, nodes, version, to_look_at)
        except MXNetError as error:
            raise error.at(f"node {record['name']!r} ({record['op']})") from None
        outputs = MAX_ITEMS if isinstance(node.op, Missing) else len(node.op.output_names())
        nodes.append(_Read(node, outputs))
    try:
        return _read_entries(document["heads"], nodes)
    except MXNetError as error:
        raise error.at("'heads'") from None


class _Read(NamedTuple):
    node: Node
    outputs: int


def _shown(name: str) -> str:
    return name if name.isidentifier() else repr(name)


def _parse(text: str | bytes) -> dict[str, Any]:
    try:
        document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except RecursionError:
        raise MXNetError(f"this JSON is nested over the limit of {MAX_NESTING} deep") from None
    except ValueError as error:
        raise _unreadable(text, error) from None
    if not isinstance(document, dict) or not all(
        isinstance(document.get(key), list) and document[key] for key in ("nodes", "heads")
    ):
        raise MXNetError("this JSON is not a symbol: it needs lists of 'nodes' and 'heads'")
    return document


def _version(document: dict[str, Any]) -> int:
    attrs = document.get("attrs")
    if not isinstance(attrs, dict) or "mxnet_version" not in attrs:
        return node_attrs.UNVERSIONED
    try:
        _, number = attrs["mxnet_version"]
        return parse_int(number)
    except (TypeError, ValueError, OverflowError):
        return MXNET_VERSION  # no old MXNet wrote this


def _unreadable(text: str | bytes, error: ValueError) -> MXNetError:
    start = text[:START_BYTES].encode(errors="replace") if isinstance(text, str) else text
    kind = identify(start)
    if kind is None and isinstance(text, str) and text.endswith(".json"):
        kind = "a file's name (read the file with mx.sym.load)"
    if kind != JSON:
        return MXNetError(f"this is not symbol JSON: it is {kind or f'something else ({error})'}")
    if isinstance(error, UnicodeDecodeError) and error.end < len(error.object):
        return MXNetError(f"the symbol JSON is damaged, or is not UTF-8 or UTF-16: {error}")
    return MXNetError(f"the symbol JSON is truncated or damaged: {error}")


def _read_node(
    record: dict[str, Any], earlier: Sequence[_Read], version: int, to_look_at: bool
) -> Node:
    name = record["name"]
    attrs: dict[str, str] = {}
    for section in ("attr", "attrs", "param"):
        values = record.get(section) or {}
        if not isinstance(values, dict):
            raise MXNetError(f"{section!r} is not an object")
        attrs.update({stored_key(key): format_value(value) for key, value in values.items()})
    if record["op"] == Variable.name:
        node_attrs.upgrade_variable(attrs)
        return Node.named(Variable(), (), name, attrs)

    inputs = _read_entries(record.get("inputs", []), earlier)
    if to_look_at and _is_missing(record["op"], attrs):
        return Node.named(Missing(record["op"], len(inputs)), inputs, name, attrs)
    operator = OPERATORS[record["op"]]
    # Where parameters have a section of their own, whatever is outside it is a user's note.
    notes = set(attrs).difference(record["param"] or ()) if "param" in record else set()
    node_attrs.upgrade_attrs(operator, attrs, notes, version)
    if "num_args" in parameters(operator):
        attrs.setdefault("num_args", str(len(inputs)))
    op = make_op(operator, attrs)
    if not 0 < vars(op).get("num_args", 1) <= max(len(inputs), 1):
        raise MXNetError(f"num_args is {attrs['num_args']}, but it has {len(inputs)} inputs")
    inputs = _with_states(op, name, inputs)
    node_attrs.upgrade_inputs(op, inputs, attrs, version)
    return Node.named(op, inputs, name, attrs)


def _is_missing(name: str, attrs: dict[str, str]) -> bool:
    if name != "Custom":
        return name not in OPERATORS
    try:
        make_op(OPERATORS[name], attrs)
    except MXNetError:  # its op_type is not registered
        return True
    return False


def _with_states(op: Op, name: str, inputs: list[Entry]) -> list[Entry]:
    """Files from before MXNet 0.9 leave out auxiliary inputs."""
    names = op.input_names()
    for position in range(len(inputs), len(names)):
        if position == len(inputs) and position in op.mutates():
            attrs = op.input_attrs(names[position])
            inputs.append(Entry(Node.named(Variable(), (), f"{name}_{names[position]}", attrs)))
    if len(inputs) != len(names):
        raise MXNetError(f"it has {len(inputs)} inputs, but takes {len(names)}: {', '.join(names)}")
    return inputs


def _read_entries(references: Any, earlier: Sequence[_Read]) -> list[Entry]:
    try:
        lists = [each if isinstance(each, list) else [] for each in references]
        pairs = [(parse_int(number), parse_int(position)) for number, position, *_ in lists]
    except (TypeError, ValueError, OverflowError):
        raise MXNetError("a reference must be a list of a node's and an output's number") from None
    for number, position in pairs:
        if not 0 <= number < len(earlier):
            raise MXNetError(
                f"it refers to node {number}, which does not come before it: "
                "the reference is dangling or cyclic"
            )
        node, outputs = earlier[number]
        if isinstance(node.op, Missing) and node.op.outputs <= position < outputs:
            node.op = replace(node.op, outputs=position + 1)
        if not 0 <= position < outputs:
            raise MXNetError(f"it refers to output {position} of {node}, which has {outputs}")
    return [Entry(earlier[number].node, position) for number, position in pairs]
