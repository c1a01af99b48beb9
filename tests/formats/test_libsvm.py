"""LibSVM files. recorded/images.py compares the iterator's batches with MXNet's."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minigraph as mx


@pytest.fixture(scope="module")
def batches_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("libsvm") / "a.txt"

    def make(content, **keywords):
        path.write_bytes(content)
        return mx.io.LibSVMIter(data_libsvm=path, **{"data_shape": 3, "batch_size": 2, **keywords})

    return make


@pytest.mark.parametrize(
    "content",
    [
        b"1 0:0.5 2:3\n-1\n",
        b"\xef\xbb\xbf+1\t2:3e0  0:.5 \r\n\r\n-1.0",
        b"# caf\xe9\r1:0.7 qid:4 0:0.5 2:3 # note\r-1\r",
    ],
)
def test_ways_to_write_one_file(batches_of, content):
    (batch,) = batches_of(content)
    batch.data[0].check_format()
    assert batch.data[0].asnumpy().tolist() == [[0.5, 0, 3], [0, 0, 0]]
    assert batch.label[0].asnumpy().tolist() == [1, -1]


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"1 0:1\n1 1:1 3:1\n", "line 2 has columns from 1 to 3.*count from 0"),
        (b"1 0:1 0:2\n", "line 1 .*no column twice"),
        (b"1 0:1,5\n", "line 1 should be"),
        (b"1 0:1\n1 2", "line 2 should be"),
        ("1 0:1".encode("utf-16"), "UTF-8"),
        (b"\n", "holds no samples"),
    ],
)
def test_errors(batches_of, content, cause):
    with pytest.raises(mx.MXNetError, match=rf"a\.txt.* {cause}"):
        batches_of(content)


@pytest.mark.filterwarnings("ignore:the label")
@given(st.text("012:.-e \n#", max_size=20))
def test_any_text_gives_sound_batches_or_an_error(batches_of, text):
    batches = []
    with contextlib.suppress(mx.MXNetError), np.errstate(over="ignore"):
        batches = list(batches_of(text.encode()))
    for batch in batches:
        batch.data[0].check_format()


def test_parts_share_out_every_line_and_keep_the_type(batches_of):
    content = "".join(f"{2**24 + n} {n % 3}:0.1\n" for n in range(20)).encode()
    keywords = {"batch_size": 1, "dtype": "float64", "num_parts": 6}
    found = [x for part in range(6) for x in batches_of(content, part_index=part, **keywords)]
    assert [x.label[0].asscalar() - 2**24 for x in found] == list(range(20))
    assert {x.data[0].asnumpy().sum() for x in found} == {0.1}


@pytest.mark.filterwarnings("ignore:dot has no kernel")
def test_a_module_learns_from_it(batches_of):
    batches = batches_of(b"0 0:1\n1 2:1\n0 0:2 1:1\n1 1:1 2:2\n")
    scores = mx.sym.dot(mx.sym.var("data", stype="csr"), mx.sym.var("a_weight", shape=(3, 2)))
    module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
    module.fit(batches, num_epoch=3, optimizer_params={"learning_rate": 1})
    assert module.score(batches, "acc") == [("accuracy", 1)]
