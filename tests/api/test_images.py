"""mx.image and the image operators. recorded/images.py has the comparisons with MXNet."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from recorded import images
from recorded.images import IMAGES, INDEX, OBJECTS, SHAPE, picture
from support import array, python

import minigraph as mx

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def recorded():
    with np.load(images.PATH) as archive:
        return dict(archive)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", images.SCRIPTS)
def test_matches_mxnet(name, recorded):
    results = images.run(mx, name)
    assert len(results) == sum(key.startswith(f"{name}/") for key in recorded)
    for number, found in enumerate(results):
        wanted = recorded[f"{name}/{number}"]
        assert (number, found.shape, found.dtype) == (number, wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "U":
            assert (found == wanted).all()
        else:
            assert abs(found.astype(float) - wanted).max() <= images.SCRIPTS[name][1], number


@pytest.mark.parametrize("name", [*images.RANDOM_KEYWORDS, *images.RANDOM_OPERATORS])
def test_random_augmentation_has_the_distribution_of_mxnet(name, recorded):
    """To within a grey level and 4.5 standard errors of a difference between two means."""
    found, wanted = images.spread(mx, name), recorded[name]
    assert wanted[1].max() > 5
    limit = 1 + 4.5 * np.sqrt((found[1] ** 2 + wanted[1] ** 2) / images.DRAWS)
    assert (abs(found - wanted) <= limit).all()


def test_a_flip_keeps_the_middle_of_an_odd_size():
    image = picture(3)[:, :5]
    assert (mx.nd.image.flip_top_bottom(array(image)).asnumpy() == image[::-1]).all()
    assert (mx.nd.image.flip_left_right(array([image])).asnumpy() == image[:, ::-1]).all()


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "int32", "int64"])
def test_types_that_opencv_lacks(dtype):
    image = array([[[0], [100]]], dtype)
    for result, wanted in (
        (mx.image.imresize(image, 4, 1), [0, 25, 75, 100]),
        (mx.image.copyMakeBorder(image, 0, 0, 1, 0, value=7), [7, 0, 100]),
        (mx.image.HorizontalFlipAug(1)(image), [100, 0]),
    ):
        assert (result.dtype, result.asnumpy().ravel().tolist()) == (image.dtype, wanted)


def test_decoding_takes_every_kind_of_buffer():
    content = mx.recordio.unpack(mx.recordio.pack_img((0, 0, 0, 0), picture(3), img_fmt=".png"))[1]
    values = np.frombuffer(content, "uint8")
    for each in content, bytearray(content), values, array(values, "uint8"):
        assert (mx.img.imdecode(each).asnumpy() == picture(3)[..., ::-1]).all()


def test_a_file_that_is_no_image_is_named():
    Path("page.jpg").write_text("<html>")
    Path("empty.jpg").touch()
    for name, cause in ("page", "not an image"), ("empty", "0 bytes"), ("absent", "No such file"):
        with pytest.raises(mx.MXNetError, match=f"{name}.jpg: .*{cause}"):
            mx.image.imread(f"{name}.jpg")
    with pytest.raises(mx.MXNetError, match=r"page\.jpg: .*not an image"):
        mx.image.ImageIter(1, SHAPE, imglist=[[0, "page.jpg"]]).next()


def test_without_opencv_the_error_names_the_extra():
    script = f"""
import sys; sys.modules["cv2"] = None
import minigraph as mx
assert mx.recordio.MXRecordIO({IMAGES!r}, "r").read()
mx.image.imdecode(b"x")
"""
    assert "minigraph's extra 'image'" in python("-c", script, check=False).stderr


def labels_of(batches):
    return [x for batch in batches for x in batch.label[0].asnumpy().tolist()]


def test_image_iter_shuffles_and_splits_without_an_index():
    results = []
    for index in None, INDEX:
        random.seed(1)
        keywords = {"path_imgidx": index, "shuffle": True, "num_parts": 2, "part_index": 1}
        results.append(labels_of(mx.image.ImageIter(1, SHAPE, 1, IMAGES, **keywords)))
    assert results[0] == results[1] != sorted(results[0]) == [3, 4, 5]


def test_image_iter_fills_a_batch_from_a_small_set():
    batch = mx.image.ImageIter(16, SHAPE, 1, IMAGES).next()
    assert (batch.pad, labels_of([batch])) == (9, [n % 7 for n in range(16)])


def test_image_iter_keeps_large_labels_and_reads_lists_from_windows():
    Path("é 1.jpg").write_bytes(mx.recordio.unpack(mx.recordio.MXRecordIO(IMAGES, "r").read())[1])
    Path("a.lst").write_bytes("\ufeff0\t16777217\té 1.jpg \r\n\r\n".encode())
    assert labels_of(mx.image.ImageIter(1, SHAPE, path_imglist="a.lst", dtype="int64")) == [
        2**24 + 1
    ]
    Path("a.lst").write_text("0\t1\ta.jpg\n1\tcat\tb.jpg\n")
    with pytest.raises(mx.MXNetError, match=r"a\.lst: line 2 should be"):
        mx.image.ImageIter(1, SHAPE, path_imglist="a.lst")


def test_a_subclass_can_replace_each_step():
    class Wide(mx.image.ImageIter):
        def next_sample(self):
            label, content = super().next_sample()
            return label + 10, content

        def check_valid_image(self, data):
            if data.shape[1] <= data.shape[0]:
                raise RuntimeError("it is not wide")

    assert labels_of(Wide(1, SHAPE, 1, IMAGES)) == [10, 13, 15]


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: mx.image.ImageIter(1, SHAPE), "give path_imgrec"),
        (lambda: mx.image.ImageIter(1, SHAPE, imglist=[]), "imglist holds no samples"),
        (
            lambda: mx.image.ImageIter(1, SHAPE, 1, IMAGES, aug_list=[]),
            r"offset 0: .*\(3, 24, 32\)",
        ),
        (lambda: mx.image.ImageIter(1, SHAPE, 2, OBJECTS), "9 labels, but label_width is 2"),
        (lambda: mx.image.ImageDetIter(1, SHAPE, IMAGES), "offset 0: .*not a header and objects"),
    ],
)
def test_mistakes(make, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        make().next()


def test_detection_iterators_agree_on_a_label_shape_and_draw():
    many = mx.image.ImageDetIter(1, (3, 40, 40), OBJECTS, mean=True, std=True)
    one = mx.image.ImageDetIter(1, SHAPE, OBJECTS, num_parts=7)
    assert one.label_shape == (1, 6) and many.sync_label_shape(one).label_shape == (3, 6)
    assert (one.next().label[0].asnumpy()[0, 1:] == -1).all()
    drawn = list(many.draw_next((255, 0, 0), 1, True, True, id2labels={1: "cat"}))
    left, top = (int(40 * x) for x in images.objects(0)[4:6])
    assert len(drawn) == 7 and drawn[0][top, left].tolist() == [0, 0, 255]
    assert json.loads(many.auglist[-1].dumps()[1])[1]["mean"] == [123.68, 116.28, 103.53]
