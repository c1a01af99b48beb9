"""ImageRecordIter and its kin. recorded/images.py compares their batches with MXNet's."""

import multiprocessing
import re
import shutil
import threading
from concurrent.futures import wait

import numpy as np
import pytest
from recorded.images import IMAGES, INDEX, OBJECTS, SHAPE
from support import ROOT

import minigraph as mx
from minigraph.graph.attributes import parameters
from minigraph.train.io import classification, detection, libsvm

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*use of fork")
RANDOM = {"shuffle": True, "rand_crop": True, "rand_mirror": True, "max_rotate_angle": 20}


def make(kind=mx.io.ImageRecordIter, **keywords):
    return kind(**{"path_imgrec": IMAGES, "data_shape": SHAPE, "batch_size": 3, **keywords})


def run(batches, epochs=2):
    kept = []
    for _ in range(epochs):
        kept += batches
        batches.reset()
    return [
        np.concatenate([getattr(x, part)[0].asnumpy() for x in kept]) for part in ("data", "label")
    ]


@pytest.mark.parametrize(
    "keywords",
    [
        RANDOM,
        {
            "kind": mx.io.ImageDetRecordIter,
            "path_imgrec": OBJECTS,
            "rand_crop_prob": 1,
            "shuffle": 1,
        },
    ],
)
def test_only_the_seed_decides_the_batches(keywords):
    first = run(make(preprocess_threads=1, prefetch_buffer=0, **keywords))
    for threads in 2, 5:
        np.testing.assert_equal(run(make(preprocess_threads=threads, **keywords)), first)
    for seed in "seed", "seed_aug", "shuffle_chunk_seed":
        data, label = run(make(**keywords, **{seed: 1}))
        assert (data != first[0]).any()
        assert keywords is not RANDOM or (label == first[1]).all() == (seed == "seed_aug")


def test_each_epoch_has_every_sample_in_a_new_order_and_augmentation():
    data, label = run(make(**RANDOM), 3)
    orders = label.reshape(3, 7)
    assert (np.sort(orders) == range(7)).all() and len(np.unique(orders, axis=0)) == 3
    assert len(np.unique(data[label == 0], axis=0)) == 3


def test_without_round_batch_or_after_a_part_of_an_epoch_it_starts_at_the_first():
    batches = make(round_batch=False)
    assert run(batches)[1].tolist() == [0, 1, 2, 3, 4, 5, 6, 0, 1] * 2
    assert [batch.pad for batch in batches] == [0, 0, 2]
    batches = make()
    assert batches.getlabel()[0].shape == (3,) and batches.iter_next()
    batches.reset()
    assert batches.next().index.tolist() == [10, 11, 12]


def test_a_batch_may_be_larger_than_the_file():
    assert run(make(batch_size=16))[1].tolist() == [n % 7 for n in range(32)]


def test_a_folder_of_files(tmp_path):
    for name, source in ("a.rec", IMAGES), ("b", IMAGES), ("a.idx", INDEX), (".hidden", INDEX):
        shutil.copy(source, tmp_path / name)
    assert run(make(path_imgrec=tmp_path, batch_size=7), 1)[1].tolist() == [*range(7)] * 2


def test_it_works_ahead_by_a_bounded_amount_and_stops_when_dropped(monkeypatch):
    decoded, decode, before = [], mx.opencv.decode, set(threading.enumerate())

    def counted(*arguments):
        if threading.current_thread() not in before:  # another test's iterator may still be at work
            decoded.append(arguments)
        return decode(*arguments)

    monkeypatch.setattr(mx.opencv, "decode", counted)
    batches = make(batch_size=1, prefetch_buffer=2)
    for count in 2, 3, 4:
        wait([task for batch in batches._coming.values() for task in batch.tasks])
        assert len(decoded) == count
        batches.next()
    threads = set(threading.enumerate()) - before
    del batches
    for thread in threads:
        thread.join(60)
    assert threads and not any(thread.is_alive() for thread in threads)


def test_it_goes_on_in_a_forked_child():
    wanted, batches = run(make(**RANDOM)), make(**RANDOM)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_equal(run(batches), wanted), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_bad_image_spoils_only_its_batch(tmp_path):
    good = mx.recordio.MXRecordIO(IMAGES, "r").read()
    with mx.recordio.MXRecordIO(tmp_path / "a.rec", "w") as writer:
        for content in good, good[:100], good:
            writer.write(content)
    batches = make(path_imgrec=writer.uri, batch_size=1)
    batches.next()
    offset = 8 + len(good) + -len(good) % 4
    with pytest.raises(mx.MXNetError, match=rf"a\.rec: the record at offset {offset}: .*not an im"):
        batches.next()
    assert len(list(batches)) == 1


def test_keywords_as_scripts_write_them():
    loose = {"data_shape": "[3, 10, 12]", "mirror": "true", "resize": 14.0, "mean_img": None}
    with pytest.warns(UserWarning, match="ignores the keyword 'shufle'. To fix: use 'shuffle'"):
        batches = make(shufle=True, label_name="y", **loose)
    assert batches.provide_label == [("y", (3,))] and isinstance(batches, mx.io.MXDataIter)
    np.testing.assert_equal(run(batches), run(make(mirror=True, resize=14)))
    with pytest.warns(UserWarning, match="mean_r has no effect on batches of uint8"):
        make(mx.io.ImageRecordUInt8Iter, mean_r=3)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_floats(dtype):
    data = run(make(dtype=dtype, mean_r=128, std_g=2))[0]
    assert data.dtype == dtype and (data == run(make(mean_r=128, std_g=2))[0]).all()


@pytest.mark.parametrize(
    "keywords, cause",
    [
        ({"batch_size": None}, "ImageRecordIter needs batch_size"),
        ({"batch_size": "many"}, "batch_size must be an integer"),
        ({"data_shape": (10, 12, 3)}, r"must be \(channels, height, width\)"),
        ({"data_shape": (4, 5, 5)}, "offset 0: it has 3 channels"),
        ({"data_shape": (1, 5, 5), "random_h": 3}, "need 3 channels"),
        ({"part_index": 2, "num_parts": 2}, "part_index must be from 0 to 1"),
        ({"part_index": 8, "num_parts": 9, "path_imgidx": INDEX}, "part 8 of .* holds no samples"),
        ({"label_width": 2}, "offset 0: it has 1 labels, but label_width is 2"),
        ({"random_resized_crop": True, "rand_crop": True}, "does not go with"),
        ({"min_crop_size": 5, "max_crop_size": 30}, "smaller than max_crop_size"),
        ({"std_g": 0}, "cannot be 0"),
        ({"dtype": "int32"}, "uint8, int8 or floating-point"),
        ({"mean_img": ROOT / "tests/samples/arrays.params"}, "must hold one array"),
        (
            {"kind": mx.io.ImageDetRecordIter, "path_imgrec": OBJECTS, "label_pad_width": 10},
            "15 labels, but label_pad_width is 10",
        ),
    ],
)
def test_mistakes_show_at_once(keywords, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        make(**keywords)


def test_the_manual_lists_every_keyword():
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs/images.md").read_text()))
    for kind in classification.Augmentation, detection.DetAugmentation, libsvm.LibSVMSettings:
        assert set(parameters(kind)) - listed == set()
