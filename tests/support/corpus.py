"""The cases of the conformance corpus."""

from conformance import check

from support import ROOT

CASES = check.load(ROOT / "tests/conformance/corpus.npz")
