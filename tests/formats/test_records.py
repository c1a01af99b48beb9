"""RecordIO files. Any damage gives records that are no larger than the file, or a clear error."""

import contextlib
import gzip
import multiprocessing
import pickle
import re
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from recorded.images import CONTENTS, IMAGES, INDEX, MAGIC, OBJECTS, SHAPE, picture

import minigraph as mx
from minigraph.recordio import MXIndexedRecordIO, MXRecordIO

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*use of fork")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("records")


def write(folder, contents):
    paths = folder / "a.idx", folder / "a.rec"
    with MXIndexedRecordIO(*paths, "w") as writer:
        for key, content in enumerate(contents):
            writer.write_idx(key, content)
    return paths


def read_all(path):
    with MXRecordIO(path, "r") as reader:
        return list(iter(reader.read, None))


@given(st.lists(st.lists(st.just(MAGIC) | st.binary(max_size=5), max_size=5).map(b"".join)))
def test_any_records_come_back(folder, contents):
    index, path = write(folder, contents)
    reader = MXIndexedRecordIO(index, path, "r")
    assert read_all(path) == contents == [reader.read_idx(key) for key in reader.keys[::-1]][::-1]


def test_a_reader_serves_threads_forks_and_pickles(folder):
    reader = MXIndexedRecordIO(*write(folder, CONTENTS), "r")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reader.read_idx, reader.keys * 50)) == CONTENTS * 50
    reader.seek(2)
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put([reader.read(), reader.read_idx(6)]))
    child.start()
    child.join(60)
    assert child.exitcode == 0 and results.get() == [CONTENTS[2], CONTENTS[6]]
    copy = pickle.loads(pickle.dumps(reader))
    assert [copy.read(), copy.read_idx(4), reader.read()] == [CONTENTS[n] for n in (0, 4, 2)]


def test_a_writer_loses_nothing_to_a_fork_or_a_pickle(tmp_path):
    paths = tmp_path / "a.idx", tmp_path / "a.rec"
    writer = MXIndexedRecordIO(*paths, "w")
    writer.write_idx(0, b"first")

    def in_child():
        with pytest.raises(mx.MXNetError, match="another process"):
            writer.write(b"forked")
        writer.close()

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(60)
    pickle.loads(pickle.dumps(writer)).write_idx(1, b"copy")
    writer.write_idx(2, b"last")
    reader = MXIndexedRecordIO(*paths, "r")
    assert child.exitcode == 0
    assert (
        read_all(paths[1]) == [*map(reader.read_idx, reader.keys)] == [b"first", b"copy", b"last"]
    )


def test_misuse(tmp_path):
    with MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w", str) as writer:
        with pytest.raises(ValueError, match="cannot be stored"):
            writer.write_idx("a\nb", b"")
        with pytest.raises(TypeError, match="bytes-like"):
            writer.write("text")
        with pytest.raises(mx.MXNetError, match="not open for reading"):
            writer.read()
    with pytest.raises(mx.MXNetError, match="not open for writing"):
        writer.write(b"")
    assert read_all(writer.uri) == []
    with pytest.raises(mx.MXNetError, match=r"cannot be encoded as '\.doc'"):
        mx.recordio.pack_img((0, 0, 0, 0), picture(0), img_fmt=".doc")


def test_an_index_as_windows_saves_it(tmp_path):
    index = tmp_path / "a.idx"
    index.write_bytes(b"\xef\xbb\xbf" + Path(INDEX).read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert MXIndexedRecordIO(index, IMAGES, "r").idx == MXIndexedRecordIO(INDEX, IMAGES, "r").idx


def test_another_kind_of_file_is_named(tmp_path):
    (path := tmp_path / "a.rec").write_bytes(gzip.compress(MAGIC))
    with pytest.raises(mx.MXNetError, match=r"a\.rec: .* gzip archive"):
        read_all(path)


def test_every_truncation_gives_the_whole_records_and_then_an_error(folder):
    index, path = write(folder, CONTENTS)
    whole, starts = path.read_bytes(), [*MXIndexedRecordIO(index, path, "r").idx.values()]
    for size in range(1, len(whole)):
        path.write_bytes(whole[:size])
        reader, cut = MXIndexedRecordIO(index, path, "r"), sum(x <= size for x in starts) - 1
        assert [reader.read() for _ in range(cut)] == CONTENTS[:cut]
        with pytest.raises(mx.MXNetError, match=rf"a\.rec: the record at offset {starts[cut]} "):
            reader.read_idx(cut)


def test_a_damaged_frame_spares_the_other_records(folder):
    index, path = write(folder, [b"first", b"second", b"third"])
    whole = path.read_bytes()
    for at, patch in (16, b"????"), (20, b"\1"), (20, b"\x0d"), (23, b"\x60"):
        path.write_bytes(whole[:at] + patch + whole[at + len(patch) :])
        reader = MXIndexedRecordIO(index, path, "r")
        assert (reader.read_idx(0), reader.read_idx(2)) == (b"first", b"third")
        with pytest.raises(mx.MXNetError, match=r"a\.rec: the record at offset 16 is damaged"):
            reader.read_idx(1)


def test_nothing_is_allocated_on_the_word_of_a_header(tmp_path):
    (path := tmp_path / "a.rec").write_bytes(MAGIC + struct.pack("<I", 2**29 - 1) + bytes(8))
    jpeg, png = (mx.recordio.pack_img((0,) * 4, picture(0), 3, x) for x in (".jpg", ".png"))
    huge_jpeg = jpeg.replace(struct.pack(">BHH", 8, 24, 32), struct.pack(">BHH", 8, 30000, 30000))
    huge_png = png.replace(struct.pack(">II", 32, 24), struct.pack(">II", 30000, 30000))
    tracemalloc.start()
    try:
        for attempt, argument, cause in (
            (read_all, path, "truncated"),
            (mx.recordio.unpack, b"\xff" * 32, "claims 4294967295 labels"),
            (mx.recordio.unpack_img, huge_jpeg, "cannot hold 30000x30000"),
            (mx.recordio.unpack_img, huge_png, "cannot hold 30000x30000"),
        ):
            with pytest.raises(mx.MXNetError, match=cause):
                attempt(argument)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


WORDS = [struct.pack("<I", x) for x in (0, 1, 5, 2**29 - 1, 2**29, 3 << 29, 2**32 - 1)]
FLOATS = [struct.pack("<f", x) for x in (-1, 0.5, 1e30, float("inf"), float("nan"))]


@st.composite
def damage_to(draw, path):
    """Most of it is near the start of a record, where its frame, labels and image header are."""
    content = Path(path).read_bytes()
    starts = st.sampled_from([match.start() for match in re.finditer(MAGIC, content)] or [0])
    for _ in range(draw(st.integers(1, 3))):
        at = draw(starts) + draw(st.integers(0, 16).map(lambda x: 4 * x) | st.integers(0, 900))
        patch = draw(st.sampled_from([MAGIC, *WORDS, *FLOATS]) | st.binary(max_size=4))
        removed = draw(st.sampled_from([len(patch)] * 8 + [0, 7, len(content)]))
        content = content[:at] + patch + content[at + removed :]
    return content


@contextlib.contextmanager
def works_or_names_the_place():
    try:
        yield
    except mx.MXNetError as error:
        assert re.search(r"a\.rec: the record at offset \d+|a\.idx: line \d+|holds no", str(error))


def drain(batches):
    for batch in batches:
        assert batch.data[0].shape == (3, *SHAPE)


@settings(max_examples=150)
@given(damage_to(IMAGES), st.just(Path(INDEX).read_bytes()) | damage_to(INDEX))
def test_damaged_images(folder, content, index):
    (path := folder / "a.rec").write_bytes(content)
    (folder / "a.idx").write_bytes(index)
    with works_or_names_the_place():
        assert sum(map(len, read_all(path))) <= len(content)
    for source in {"path_imgrec": path}, {"path_imgrec": path, "path_imgidx": folder / "a.idx"}:
        for kind in mx.io.ImageRecordIter, mx.image.ImageIter:
            with works_or_names_the_place():
                drain(kind(batch_size=3, data_shape=SHAPE, **source))


@settings(max_examples=150)
@given(damage_to(OBJECTS))
def test_damaged_objects(folder, content):
    (path := folder / "a.rec").write_bytes(content)
    source = {"path_imgrec": path, "batch_size": 3, "data_shape": SHAPE}
    with works_or_names_the_place():
        drain(mx.io.ImageDetRecordIter(rand_crop_prob=1, min_crop_scales=0.5, **source))
    with works_or_names_the_place():
        drain(mx.image.ImageDetIter(rand_crop=1, max_attempts=3, **source))


@pytest.mark.parametrize("edge", [float("inf"), float("nan"), 1e30])
def test_a_box_that_is_no_box(folder, edge):
    record = mx.recordio.pack_img((0, [2, 5, 0, 0, 0, edge, 1], 0, 0), picture(0))
    for kind in mx.io.ImageDetRecordIter, mx.image.ImageDetIter:
        with pytest.raises(mx.MXNetError, match="offset 0: a box's edge is"):
            kind(path_imgrec=write(folder, [record])[1], batch_size=1, data_shape=SHAPE)
