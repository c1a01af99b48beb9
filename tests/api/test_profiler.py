"""The profiler's trace and table."""

import itertools
import json

import pytest
from support import python
from support.training import digits, parameters, ready_module

import minigraph as mx

profiler = mx.profiler


@pytest.fixture
def trace(tmp_path, monkeypatch):
    """A function that ends the run, and gives its events."""
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    monkeypatch.chdir(tmp_path)
    profiler.set_config()

    def finish():
        profiler.dump()
        return json.loads((tmp_path / "profile.json").read_text())["traceEvents"]

    yield finish
    profiler.dump()
    profiler.dumps(reset=True)


def step(module):
    module.forward_backward(next(digits()))
    module.update()


def test_every_step_of_training_is_an_event(trace, backend):
    watched, plain = ready_module(), ready_module()
    profiler.set_state("run")
    step(watched)
    profiler.set_state("stop")
    step(plain)
    events = trace()
    names = {name for event in events for name in event["name"].split("+")}
    assert {"Convolution", "_backward_FullyConnected", "sgd_update"} <= names
    assert ["fc_backward"] in [event["args"]["nodes"] for event in events]
    assert all(a["ts"] < a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))
    assert parameters(watched).tobytes() == parameters(plain).tobytes()
    table = json.loads(profiler.dumps(format="json"))["Time"]["operator"]
    assert sum(row["Count"] for row in table.values()) == len(events)


def test_only_what_was_asked_for_is_recorded(trace):
    x = mx.nd.ones(2)
    profiler.set_config(profile_symbolic=False, aggregate_stats=True)
    profiler.set_state("run")
    x.exp()
    mx.sym.Variable("x").tanh().eval(x=x)
    profiler.pause()
    x.sin()
    profiler.resume()
    x.cos(), x.cos()
    assert [event["name"] for event in trace()] == ["exp", "cos", "cos"]
    rows = profiler.dumps(True, sort_by="count", ascending=True).splitlines()[4:6]
    assert [row.split()[:2] for row in rows] == [["exp", "1"], ["cos", "2"]]
    assert "exp" not in profiler.dumps() and len(trace()) == 3


def test_a_scripts_own_events(trace):
    profiler.set_state("run")
    domain = profiler.Domain('a "domain"')
    for task in domain.new_task("</load>"), domain.new_frame("frame"), profiler.Event("é"):
        task.start()
        task.stop()
    counter = domain.new_counter("images", 5)
    counter -= 2
    domain.new_marker("here").mark("global")
    events = trace()
    assert [event["ph"] + event["name"] for event in events[:3]] == ["X</load>", "Xframe", "Xé"]
    assert [event["args"] for event in events[3:5]] == [{"images": 5}, {"images": 3}]
    assert (events[5]["cat"], events[5]["s"]) == ('a "domain"', "g")
    with pytest.raises(mx.MXNetError, match="without having been started"):
        task.stop()
    with pytest.raises(ValueError, match="use 'filename'"):
        profiler.set_config(file_name="x")


def test_a_trace_is_written_when_the_process_ends(tmp_path):
    script = """
import minigraph as mx
mx.profiler.profiler_set_config("all", "out.json")
mx.profiler.profiler_set_state("run")
mx.nd.ones(1).exp()
"""
    python("-c", script, cwd=tmp_path, MINIGRAPH_CPU="numpy")
    assert json.loads((tmp_path / "out.json").read_text())["traceEvents"][0]["name"] == "exp"
