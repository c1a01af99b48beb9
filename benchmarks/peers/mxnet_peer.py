import mxnet
from cases import Case

from peers import Prepared
from peers.symbolic import prepare_symbolic

VERSION = mxnet.__version__


def prepare(case: Case, threads: int, gpu: bool) -> Prepared | None:
    return None if gpu else prepare_symbolic(mxnet, case, gpu)
