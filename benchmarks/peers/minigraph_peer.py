from cases import Case

import minigraph
from peers import Prepared
from peers.symbolic import prepare_symbolic

VERSION = minigraph.__version__


def prepare(case: Case, threads: int) -> Prepared:
    return prepare_symbolic(minigraph, case)
