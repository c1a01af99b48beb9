"""`python -m minigraph script.py`, or `-m module`, runs MXNet code; all else is the command."""

import os
import sys

from minigraph.compat.launch import run_module, run_script
from minigraph.runtime.context import GPU_AS_CPU

arguments = sys.argv[1:]
if arguments[:1] == ["--gpu-as-cpu"]:
    os.environ[GPU_AS_CPU] = "1"  # which child processes inherit
    del arguments[0]

if arguments[:1] == ["-m"]:
    if len(arguments) < 2:
        sys.exit("minigraph: -m needs the name of a module")
    run_module(arguments[1], arguments[2:])
elif arguments and arguments[0].endswith(".py"):
    run_script(arguments[0], arguments[1:])
else:
    from minigraph.cli import main

    sys.exit(main(arguments))
