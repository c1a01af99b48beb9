"""The manual's code runs, and its reference is the registry's."""

import re
import shutil

import pytest
from support import ROOT, python
from support.training import on_two_ranks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page, mark="python"):
    return "\n".join(re.findall(rf"```{mark}\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", [*filter(code_of, PAGES)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    if page.name == "pictures.md" and not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    assert python("-W", "error", "-c", code_of(page), cwd=tmp_path).stderr == ""


def test_every_link_leads_to_a_file():
    for page in PAGES:
        for target in re.findall(r'(?:\]\(|src=")([\w./]+\.(?:md|svg|png))', page.read_text()):
            assert (page.parent / target).exists()


def test_the_code_for_several_machines_runs_on_two_ranks(tmp_path):
    page = ROOT / "docs/training.md"
    apart = "import os; os.mkdir(str(store.rank)); os.chdir(str(store.rank))"  # for checkpoints
    script = "\n".join([apart, code_of(page), code_of(page, "py"), "print('done')"])
    result = on_two_ranks(script, tmp_path)
    assert result.stdout.count("done") == 2, result.stderr


def test_no_other_python_is_marked_so_that_it_would_not_run():
    marks = {(page.name, x) for page in PAGES for x in re.findall(r"```(py\w*)", page.read_text())}
    assert {pair for pair in marks if pair[1] != "python"} == {("training.md", "py")}


def test_the_reference_is_current():
    page = python("-c", "from tools.list_operators import page; print(page(), end='')").stdout
    assert (ROOT / "docs/reference.md").read_text() == page, "run tools/list_operators.py"


def test_the_worked_trace_is_what_the_engine_does():
    page = ROOT / "docs/architecture.md"
    show_kernel = """
from minigraph.native.formulas import row_kernel
print(row_kernel(executor._execution.main.program.steps[5].node.op.epilogue.formula).source)
"""
    printed = python("-c", code_of(page) + show_kernel, MINIGRAPH_CPU="native").stdout
    lines = [line.strip() for line in printed.splitlines()]
    extracts = (code_of(page, "text") + code_of(page, "c")).splitlines()
    remaining = iter(lines)
    for line in filter(None, extracts):
        assert line.strip() in remaining, line  # in this order
    assert {line for line in lines if line.startswith("After ")} <= set(extracts)
