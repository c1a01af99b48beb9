import mxnet
from cases import Case

from peers import Prepared
from peers.gluon_training import prepare_training

VERSION = mxnet.__version__


def prepare(case: Case, threads: int, gpu: bool) -> Prepared:
    return prepare_training(mxnet, case)
