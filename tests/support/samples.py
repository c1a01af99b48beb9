"""The frozen files in samples/."""

from support import ROOT

SAMPLES = ROOT / "tests/samples"
SYMBOL = (SAMPLES / "net-symbol.json").read_text()
ARRAYS = (SAMPLES / "arrays.params").read_bytes()
STATE = (SAMPLES / "adam-v1.states").read_bytes()
