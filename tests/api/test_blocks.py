"""The blocks that pictures fold."""

import networkx
import pytest
from networks import NETWORKS, load_network

import minigraph as mx
from minigraph.viz.blocks import Block, nodes_of
from minigraph.viz.folding import find_blocks
from minigraph.viz.layers import Layers

S = mx.sym


def blocks_in(parts):
    blocks = [part for part in parts if isinstance(part, Block)]
    return blocks + [inner for block in blocks for inner in blocks_in(block.parts)]


def blocks_of(net):
    return blocks_in(find_blocks(Layers(net, None)))


def recurrent(steps):
    state, outputs = S.Variable("state"), []
    for each in S.split(S.Variable("data"), num_outputs=steps):
        outputs.append(state := S.tanh(S.exp(each) + S.square(state)))
    return S.Group(outputs)


@pytest.mark.parametrize("name", [*NETWORKS, "recurrent"])
def test_blocks_hold_each_node_once_and_folding_makes_no_cycle(name):
    layers = Layers(load_network(name) if name in NETWORKS else recurrent(100), None)
    whole = Block(find_blocks(layers))
    assert sorted(map(id, whole.nodes)) == sorted(map(id, set(layers.nodes) - layers.weights))
    for block in whole, *blocks_in(whole.parts):
        box = {node: part for part in block.parts for node in nodes_of(part)}
        assert list(box) == block.nodes and 1 < len(block.parts) <= 62
        edges = [(box[e.node], box[node]) for node in box for e in node.inputs if e.node in box]
        flow = networkx.DiGraph([(tail, head) for tail, head in edges if tail is not head])
        assert networkx.is_directed_acyclic_graph(flow)


def test_structure_finds_units_and_their_copies_without_names():
    blocks = blocks_of(load_network("resnet-50"))
    assert [block.repeats for block in blocks if block.repeats > 1] == [2, 3, 5, 2]
    assert {len(x.nodes) // x.repeats for x in blocks if x.repeats > 1} == {10}
    joins = [x for x in blocks_of(load_network("inception-bn")) if x.nodes[-1].op.name == "Concat"]
    assert len(joins) == 10


@pytest.mark.parametrize("separator", "_-./")
def test_names_make_blocks_that_take_in_the_nameless_nodes_between(separator):
    net = S.Variable("data")
    for stage, depth in ("encoder", 9), ("decoder", 8):
        for layer in range(depth):
            net = S.FullyConnected(net, num_hidden=layer + 1, name=f"{stage}{separator}fc{layer}")
            net = net * 2 if layer == 3 else net
    assert [(x.name, len(x.nodes)) for x in blocks_of(net)] == [("encoder", 10), ("decoder", 9)]


def test_a_block_is_named_by_a_word_in_the_middle_of_its_names():
    net = S.Variable("data")
    for name in "3a", "3b", "4a":
        sides = [S.relu(S.exp(net, name=f"exp_{name}_{x}"), name=f"relu_{name}_{x}") for x in "xyz"]
        net = S.Concat(*sides, name=f"join_{name}")
    assert [block.name for block in blocks_of(net)] == ["3a … 4a", "3a", "3b", "4a"]


def test_layers_of_other_sizes_are_not_called_copies():
    net = S.Variable("data")
    for size in range(1, 21):
        net = S.relu(S.FullyConnected(net, num_hidden=size))
    assert [block for block in blocks_of(net) if block.repeats > 1] == []
