import mxnet
from cases import Case

from peers import Prepared
from peers.other_work import prepare_other
from peers.symbolic import prepare_symbolic

VERSION = mxnet.__version__


def prepare(case: Case, threads: int, gpu: bool) -> Prepared | None:
    if case.group == "other":
        return prepare_other(mxnet, case)
    return None if gpu else prepare_symbolic(mxnet, case, gpu)
