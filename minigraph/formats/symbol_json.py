"""Symbol JSON: written as MXNet 1.9 writes it, and read in every form since 0.7."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from minigraph.base import MXNetError
from minigraph.formats.files import identify
from minigraph.graph.attributes import (
    HIDDEN_KEYS,
    format_value,
    is_hidden,
    make_op,
    parameters,
    parse_int,
    stored_key,
)
from minigraph.graph.node import Entry, Node, ancestors
from minigraph.graph.op import Op, Variable
from minigraph.graph.registry import OPERATORS

# MXNet upgrades a file by this number, so it names the MXNet whose format this is.
MXNET_VERSION = 10901


def dumps(outputs: Sequence[Entry]) -> str:
    nodes = ancestors(outputs)
    numbers = {node: number for number, node in enumerate(nodes)}

    def references(entries: Sequence[Entry]) -> list[list[int]]:
        return [[numbers[entry.node], entry.position, 0] for entry in entries]

    records, row_pointers = [], [0]
    for node in nodes:
        attrs = {"attrs": dict(sorted(node.attrs.items()))} if node.attrs else {}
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
    return "{\n" + ",\n".join(f'  "{key}": {text}' for key, text in fields.items()) + "\n}"


def loads(text: str | bytes) -> list[Entry]:
    """Return the outputs of the graph that `text` describes."""
    document = _parse(text)
    records = document["nodes"]
    for number, record in enumerate(records):
        if not isinstance(record, dict) or not all(
            isinstance(record.get(key), str) for key in ("op", "name")
        ):
            raise MXNetError(f"node {number} is not an object with an 'op' and a 'name'")
    if missing := sorted({record["op"] for record in records} - {Variable.name, *OPERATORS}):
        raise MXNetError(
            f"the graph uses operators that minigraph lacks: {', '.join(missing)}",
            "register operators of these names before loading it",
        )
    nodes: list[Node] = []
    for record in records:
        try:
            nodes.append(_read_node(record, nodes))
        except MXNetError as error:
            raise error.at(f"node {record['name']!r} ({record['op']})") from None
    try:
        return _read_entries(document["heads"], nodes)
    except MXNetError as error:
        raise error.at("'heads'") from None


def _parse(text: str | bytes) -> dict[str, Any]:
    try:
        document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        start = text[:512].encode(errors="replace") if isinstance(text, str) else text[:512]
        kind = identify(start)
        if kind and not kind.startswith("JSON"):
            raise MXNetError(f"this is not symbol JSON: it is {kind}") from None
        raise MXNetError(f"the symbol JSON is truncated or damaged: {error}") from None
    if not isinstance(document, dict) or not all(
        isinstance(document.get(key), list) and document[key] for key in ("nodes", "heads")
    ):
        raise MXNetError("this JSON is not a symbol: it needs lists of 'nodes' and 'heads'")
    return document


def _read_node(record: dict[str, Any], earlier: Sequence[Node]) -> Node:
    name = record["name"]
    attrs: dict[str, str] = {}
    for section in ("attr", "attrs", "param"):
        values = record.get(section) or {}
        if not isinstance(values, dict):
            raise MXNetError(f"{section!r} is not an object")
        attrs.update({stored_key(key): format_value(value) for key, value in values.items()})
    if record["op"] == Variable.name:
        return Node.named(Variable(), (), name, attrs)

    operator = OPERATORS[record["op"]]
    inputs = _read_entries(record.get("inputs", []), earlier)
    # Where parameters have a section of their own, whatever is outside it is a user's note.
    notes = set(attrs).difference(record["param"] or ()) if "param" in record else set()
    for key in [key for key in attrs if not is_hidden(key) and key not in parameters(operator)]:
        if key in notes or key.endswith(HIDDEN_KEYS):
            attrs[f"__{key}__"] = attrs.pop(key)
    if "num_args" in parameters(operator):
        attrs.setdefault("num_args", str(len(inputs)))
        if attrs["num_args"].strip() not in map(str, range(1, len(inputs) + 1)):
            raise MXNetError(f"num_args is {attrs['num_args']}, but it has {len(inputs)} inputs")
    op = make_op(operator, attrs)
    inputs = _with_states(op, name, inputs)
    # Old files set a parameter's factors on its operator, as weight_lr_mult and the like.
    for slot, entry in zip(op.input_names(), inputs, strict=True):
        for key in HIDDEN_KEYS if entry.node.is_variable else ():
            if value := attrs.pop(f"__{slot}_{key}__", None):
                entry.node.attrs = {**entry.node.attrs, stored_key(key): value}
    return Node.named(op, inputs, name, attrs)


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


def _read_entries(references: Any, earlier: Sequence[Node]) -> list[Entry]:
    try:
        pairs = [(parse_int(number), parse_int(position)) for number, position, *_ in references]
    except (TypeError, ValueError, OverflowError):
        raise MXNetError("a reference must be a list of a node's and an output's number") from None
    for number, position in pairs:
        if not 0 <= number < len(earlier):
            raise MXNetError(
                f"it refers to node {number}, which does not come before it: "
                "the reference is dangling or cyclic"
            )
        if not 0 <= position < len(earlier[number].op.output_names()):
            raise MXNetError(f"it refers to output {position} of {earlier[number]}, which has none")
    return [Entry(earlier[number], position) for number, position in pairs]
