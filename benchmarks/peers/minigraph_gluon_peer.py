from cases import Case

import minigraph
from peers import Prepared
from peers.gluon_training import prepare_training

VERSION = minigraph.__version__


def prepare(case: Case, threads: int, gpu: bool) -> Prepared:
    return prepare_training(minigraph, case)
