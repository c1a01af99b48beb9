"""Tests share code through the package `support`, and never by importing each other."""

import re

import pytest
from support import ROOT

TESTS = ROOT / "tests"
NAMES = [path.stem for path in TESTS.rglob("test_*.py")]
# The text is searched, and not the syntax tree, so that scripts inside strings are covered too.
IMPORT = re.compile(r"(?:\b|(?<=\\n))(?:from|import|import_module|__import__)\b([\w ,.'\"(]+)")


def imported_tests(text):
    words = {word for clause in IMPORT.findall(text) for word in re.findall(r"\w+", clause)}
    return sorted(words.intersection(NAMES))


def test_nothing_imports_a_test_file():
    found = {
        str(path.relative_to(TESTS)): names
        for path in TESTS.rglob("*.py")
        if (names := imported_tests(path.read_text()))
    }
    assert not found, f"move what these import into tests/support: {found}"


@pytest.mark.parametrize(
    "text",
    [
        "from {} import digits",
        "import os, {} as other",
        "from train.{} import digits",
        "from train import {}",
        r'script = "import sys\nfrom {} import digits\n"',
        'importlib.import_module("{}")',
    ],
)
def test_each_form_of_import_is_found(text):
    assert imported_tests(text.format(NAMES[0])) == [NAMES[0]]


def test_base_names_are_unique():
    """The folders are not packages, so pytest imports each file under its base name."""
    assert sorted(NAMES) == sorted(set(NAMES))
