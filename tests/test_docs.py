"""The manual's code runs, and its table of operators is the registry's."""

import re

import pytest
from support import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", [*filter(code_of, PAGES)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    assert python("-W", "error", "-c", code_of(page), cwd=tmp_path).stderr == ""


def test_every_link_leads_to_a_file():
    for page in PAGES:
        for target in re.findall(r'(?:\]\(|src=")([\w./]+\.(?:md|svg))', page.read_text()):
            assert (page.parent / target).exists()


def test_the_list_of_operators_is_current():
    table = python("-c", "from tools.list_operators import table; print(table(), end='')").stdout
    assert (ROOT / "docs/mxnet.md").read_text().endswith(table)
