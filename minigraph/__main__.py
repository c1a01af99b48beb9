"""`python -m minigraph script.py` runs an MXNet script; anything else is the command."""

import os
import runpy
import sys

from minigraph.cli import main
from minigraph.frontend.compat import install_as_mxnet

if len(sys.argv) < 2 or not sys.argv[1].endswith(".py"):
    sys.exit(main())
del sys.argv[0]
if not os.path.isfile(sys.argv[0]):
    sys.exit(f"minigraph: {sys.argv[0]}: No such file")
install_as_mxnet()
sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
