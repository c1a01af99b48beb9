"""Scripts that use images and records, and their recording under MXNet 1.9.1, which needs cv2 too.

A script takes `mx`, runs in an empty folder, and yields values. It reads the files in samples/,
which MXNet wrote. Python's and NumPy's generators are seeded, and MXNet's own is not used.
"""

import os
import random
import tempfile
from pathlib import Path

import numpy as np

PATH = Path(__file__).with_name("images.npz")
SAMPLES = Path(__file__).parents[1] / "samples"
IMAGES, INDEX, OBJECTS = (str(SAMPLES / x) for x in ("images.rec", "images.idx", "objects.rec"))
MAGIC = b"\x0a\x23\xd7\xce"
CONTENTS = [b"", b"a", b"abcd", MAGIC, MAGIC * 2, b"x" + MAGIC, b"abcd" + MAGIC + b"xyz" + MAGIC]
SIZES = [(24, 32), (33, 21), (20, 20), (9, 14), (28, 19), (17, 40), (26, 26)]
SHAPE = (3, 10, 12)
# By name: the script, and by how much a value may differ from MXNet's.
SCRIPTS = {}


def script(tolerance):
    return lambda function: SCRIPTS.setdefault(function.__name__, (function, tolerance))[0]


def picture(number, channels=3):
    """Waves, with some noise."""
    state = np.random.RandomState(number)
    rows, columns = np.indices(SIZES[number])[..., None]
    waves = np.sin(rows * state.rand(channels) + columns * state.rand(channels))
    return (128 + 100 * waves + state.randint(-25, 25, waves.shape)).astype("uint8")


def objects(number):
    state, count = np.random.RandomState(number), 1 + number % 3
    low = state.uniform(0, 0.5, (count, 2))
    rows = np.c_[state.randint(0, 5, count), low, low + state.uniform(0.2, 0.5, (count, 2))]
    return [3, 6, 99, *np.c_[rows, np.zeros(count)].ravel()]


def write_samples(mx, images, index, boxes):
    io = mx.recordio
    indexed, plain = io.MXIndexedRecordIO(index, images, "w"), io.MXRecordIO(boxes, "w")
    for n in range(len(SIZES)):
        form = (3, ".png") if n == 2 else (90, ".jpg")
        indexed.write_idx(10 + n, io.pack_img(io.IRHeader(0, n, 10 + n, 0), picture(n), *form))
        plain.write(io.pack_img(io.IRHeader(0, objects(n), n, 0), picture(n), *form))
    indexed.close()
    plain.close()


def content_of(path):
    return np.frombuffer(Path(path).read_bytes(), "uint8")


def epochs(batches, count=1, data=True):
    yield [[*desc[1]] for desc in batches.provide_data]
    yield [[*desc[1]] for desc in batches.provide_label]
    for _ in range(count):
        for batch in batches:
            yield from [batch.data[0]] * data
            # Times 1000, so that a tolerance of a grey level says something about labels too.
            yield np.r_[batch.label[0].asnumpy().ravel(), batch.pad] * 1000
        batches.reset()


_ALIVE = []  # MXNet can crash when it frees an iterator


def record_iter(mx, kind="ImageRecordIter", **keywords):
    usual = {"path_imgrec": IMAGES, "data_shape": SHAPE, "batch_size": 7, "preprocess_threads": 1}
    _ALIVE.append(getattr(mx.io, kind)(**{**usual, **keywords}))
    return _ALIVE[-1]


@script(0)
def written_bytes(mx):
    writer = mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w", key_type=str)
    headers = [(7, 2.5, 3, 2**63), (0, [1, 2], 4, 0), (0, np.float32(1), 0, 0), (0, [5], 0, 0)]
    for n, content in enumerate(CONTENTS + [mx.recordio.pack(x, b"xy") for x in headers]):
        writer.write_idx(f"key {n}", content)
    writer.close()
    yield from map(content_of, ("a.rec", "a.idx"))


@script(1)
def decoding(mx):
    reader = mx.recordio.MXIndexedRecordIO(INDEX, IMAGES, "r")
    yield reader.keys
    for key in 12, 13:
        header, content = mx.recordio.unpack(reader.read_idx(key))
        yield np.array(header) * 1000
        yield from (mx.recordio.unpack_img(reader.read_idx(key), x)[1] for x in (-1, 0))
        yield from (mx.image.imdecode(content, *x) for x in ((), (0,), (1, False)))
    # The same JPEG, with the note that the camera was on its side.
    exif = b"\xff\xe1\0\x22Exif\0\0II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0\0\0\0\0"
    Path("side.jpg").write_bytes(content[:2] + exif + content[2:])
    yield mx.image.imread("side.jpg")


@script(1)
def geometry(mx):
    img, image = mx.img, mx.nd.array(picture(0), dtype="uint8")
    for interp in 0, 1, 2, 3, 4, 9:
        yield img.ForceResizeAug((13, 9), interp)(image)
        yield img.resize_short(image[:7, :6], 11, interp)
    yield img.imresize(image[:, :, :1].astype("float32"), 5, 6)
    yield img.fixed_crop(image, 3, 4, 10, 8, (5, 5))
    for size in (8, 6), (40, 10):
        for crop, place in (
            img.center_crop(image, size),
            img.random_crop(image, size, 10),
            img.random_size_crop(image, size, 0.2, (0.5, 2)),
        ):
            yield crop
            yield np.array([*place, *img.scale_down((7, 9), size)]) * 1000
    for border in {"values": (1, 50, 90)}, {"value": 70}, *({"type": n} for n in (1, 2, 3, 4)):
        yield img.copyMakeBorder(image[:5, :4], 1, 2, 3, 0, **border)


@script(0.01)
def rotation(mx):
    images = mx.nd.array([picture(3).transpose(2, 0, 1)] * 2)
    for zoom in {}, {"zoom_in": True}, {"zoom_out": True}:
        yield mx.image.imrotate(images[0], 25, **zoom)
        yield mx.image.random_rotate(images, (-170, 170), **zoom)


@script(0.001)
def colour_augmenters(mx):
    amounts = dict.fromkeys(("brightness", "contrast", "saturation", "hue", "pca_noise"), 0.4)
    steps = mx.image.CreateAugmenter(
        (3, 6, 7), rand_crop=True, rand_mirror=True, rand_gray=0.3, mean=True, std=True, **amounts
    )
    for number in range(7):
        yield mx.image.SequentialAug(steps)(mx.nd.array(picture(number), dtype="uint8"))
    for each in steps[:-1] + mx.image.CreateDetAugmenter(SHAPE, 20, 1, 1, rand_mirror=True):
        yield str(each.dumps())


@script(1)
def image_iter(mx):
    source = {"path_imgrec": IMAGES, "data_shape": (3, 6, 7)}
    yield from epochs(mx.image.ImageIter(4, resize=9, **source))
    for handle in "pad", "discard", "roll_over":
        for order in {}, {"path_imgidx": INDEX, "shuffle": True}:
            batches = mx.image.ImageIter(3, last_batch_handle=handle, **order, **source)
            yield from epochs(batches, 3, data=False)
    part = {"path_imgidx": INDEX, "num_parts": 2, "part_index": 1}
    yield from epochs(mx.image.ImageIter(2, rand_crop=True, rand_resize=True, **part, **source))


@script(1)
def image_lists(mx):
    reader = mx.recordio.MXRecordIO(IMAGES, "r")
    for n in range(3):
        Path(f"{n} a.jpg").write_bytes(mx.recordio.unpack(reader.read())[1])
    Path("a.lst").write_text("".join(f"{10 + n}\t{n}\t0.5\t{n % 3} a.jpg\n" for n in range(7)))
    listed = {"path_imglist": "a.lst", "label_width": 2}
    yield from epochs(mx.image.ImageIter(7, (3, 4, 4), path_root=".", **listed))
    records = {"path_imgrec": IMAGES, "path_imgidx": INDEX}
    yield from epochs(mx.image.ImageIter(7, SHAPE, **records, **listed), data=False)
    for items in [[1, 2, "0 a.jpg"], [3, 4, "1 a.jpg"]], [[[1, 2], "2 a.jpg"]] * 2:
        yield from epochs(mx.image.ImageIter(2, (3, 4, 4), 2, imglist=items, path_root=""))
    yield from epochs(record_iter(mx, **listed), data=False)


@script(1)
def image_det_iter(mx):
    yield from epochs(mx.image.ImageDetIter(4, (3, 6, 7), OBJECTS))
    steps = {"rand_crop": 0.8, "rand_pad": 0.6, "rand_mirror": True, "inter_method": 1}
    batches = mx.image.ImageDetIter(7, (3, 6, 7), OBJECTS, min_object_covered=[0.1, 0.7], **steps)
    batches.reshape(label_shape=(4, 6))
    yield from epochs(batches)
    yield from epochs(batches, 20, data=False)


@script(1)
def record_geometry(mx):
    for keywords in (
        {},
        {"resize": 14, "mirror": True},
        *({"resize": 15, "inter_method": n} for n in (2, 3, 4, 9)),
        {"pad": 3, "fill_value": 9, "data_shape": (1, 22, 22)},
        {"min_crop_size": 8, "max_crop_size": 8},
        {"data_shape": (3, 5, 23)},
    ):
        yield from epochs(record_iter(mx, **keywords))


@script(1)
def record_warps(mx):
    for keywords in (
        {"rotate": 90},
        {"rotate": 30, "fill_value": 0},
        {"rotate_list": "200", "inter_method": 2},
        {"rotate": 17, "inter_method": 4},
        {"min_random_scale": 0.7, "max_random_scale": 0.7},
        {"min_aspect_ratio": 1.5, "max_aspect_ratio": 1.5, "max_img_size": 18},
    ):
        yield from epochs(record_iter(mx, **keywords))


@script(1)
def record_values(mx):
    mean = {"mean_r": 120.6, "mean_g": 100, "mean_b": 20}
    yield from epochs(record_iter(mx, std_r=4, std_g=2, std_b=3, scale=2, **mean))
    yield from epochs(record_iter(mx, dtype="int8", **mean))
    yield from epochs(record_iter(mx, "ImageRecordUInt8Iter", mirror=True))
    record_iter(mx, mean_img="mean.nd")
    yield mx.nd.load("mean.nd")["mean_img"]
    yield from epochs(record_iter(mx, mean_img="mean.nd", mirror=True, **mean))
    writer = mx.recordio.MXRecordIO("rgba.rec", "w")
    writer.write(mx.recordio.pack_img((0, 1, 0, 0), picture(0, 4), 3, ".png"))
    writer.close()
    rgba = {"path_imgrec": "rgba.rec", "data_shape": (4, 5, 5), "batch_size": 1}
    yield from epochs(record_iter(mx, mean_a=50, std_a=2, **rgba))


@script(0)
def record_order(mx):
    for size in 3, 5:
        yield from epochs(record_iter(mx, batch_size=size), 3, data=False)
    for source in {}, {"path_imgidx": INDEX}, {"path_imgrec": f"{IMAGES};{IMAGES}"}:
        for part in range(3):
            batches = record_iter(mx, batch_size=1, num_parts=3, part_index=part, **source)
            yield from epochs(batches, data=False)


@script(1)
def det_record_iter(mx):
    for keywords in (
        {"resize": 16, "batch_size": 4},
        {"rand_mirror_prob": 1, "label_pad_width": 30, "label_pad_value": -2},
        {"mean_r": 100, "mean_b": 30, "std_g": 4, "scale": 0.5},
    ):
        yield from epochs(record_iter(mx, "ImageDetRecordIter", path_imgrec=OBJECTS, **keywords), 2)
    for mode in "fit", "shrink":  # MXNet leaves the pixels beside the image unset
        keywords = {"path_imgrec": OBJECTS, "data_shape": (3, 21, 25), "resize_mode": mode}
        batch = record_iter(mx, "ImageDetRecordIter", **keywords).next()
        yield batch.label[0] * 1000
        yield batch.data[0][:, :, :8, :12]


@script(0)
def libsvm(mx):
    Path("data").write_text("1 0:0.5 2:1.25\n-2\n3.5 1:2e1 3:-1\n4 2:7\n5 0:1 1:1 2:1 3:1\n6 3:2\n")
    Path("label").write_text("".join(f"0 {n % 3}:{n + 1}\n" for n in range(6)))
    for keywords in (
        {"batch_size": 4},
        {"batch_size": 5, "label_libsvm": "label", "label_shape": (3,)},
        *({"batch_size": 1, "num_parts": n, "part_index": k} for n in (2, 3) for k in range(n)),
    ):
        _ALIVE.append(mx.io.LibSVMIter(data_libsvm="data", data_shape=(4,), **keywords))
        yield from epochs(_ALIVE[-1], 3)
        yield [x.stype for x in (*_ALIVE[-1].next().data,)]


def _operators(mx, image):
    ops = mx.nd.image
    batch = mx.nd.stack(image, image[::-1])
    for x in image, batch:
        yield ops.to_tensor(x) * 255
        yield ops.crop(x, 1, 2, 5, 4)
        yield ops.resize(x, (5, 7))
    yield ops.resize(image, 6, True, 2)
    yield ops.resize(image, 6, interp=0)
    # MXNet leaves the middle one of an odd number of rows unset.
    yield from (ops.flip_left_right(image), ops.flip_top_bottom(image[:8]))
    for name in "brightness", "contrast", "saturation", "hue":
        yield from (getattr(ops, f"random_{name}")(image, x, x) for x in (0.3, 1.6))
    yield ops.adjust_lighting(image, (0.5, -2, 3))
    yield mx.nd._internal._cvimresize(image, 4, 5, 3)
    yield mx.nd._internal._cvcopyMakeBorder(image, 1, 0, 2, 1, values=(3, 40, 200))


@script(1)
def uint8_operators(mx):
    yield from _operators(mx, mx.nd.array(picture(3), dtype="uint8"))


@script(0.002)
def float_operators(mx):
    image = mx.nd.array(picture(3))
    yield from _operators(mx, image)
    yield mx.nd.image.random_contrast(image[:, :, :1], 0.5, 0.5)
    net = mx.sym.image.crop(mx.sym.Variable("x"), 1, 1, 4, 3)
    yield mx.sym.image.to_tensor(net).infer_shape(x=(2, 9, 9, 3))[1]
    for each, x in (net, image), (mx.sym.image.normalize(mx.sym.var("x"), (1, 2, 3), 4), image.T):
        executor = each.simple_bind(mx.cpu(), x=x.shape)
        yield executor.forward(True, x=x)[0]
        executor.backward(executor.outputs[0].copy())
        yield executor.grad_dict["x"]


DRAWS = 500
_ASPECTS = {"min_aspect_ratio": 0.5, "max_aspect_ratio": 1.3}
_CROPS = {"rand_crop_prob": 0.9, "min_crop_scales": 0.3, "max_crop_aspect_ratios": 2}
RANDOM_KEYWORDS = {
    "crop": {"rand_crop": True, "rand_mirror": True, "pad": 2},
    "sized crop": {"rand_crop": True, "min_crop_size": 5, "max_crop_size": 20, "inter_method": 10},
    "resized crop": {"random_resized_crop": True, "min_random_area": 0.1, **_ASPECTS},
    "turn": {"max_rotate_angle": 40, "resize": 8},
    "shear": {"max_shear_ratio": 0.8, "resize": 8},
    "stretch": {"min_random_scale": 0.2, "max_aspect_ratio": 0.6, "min_img_size": 10},
    **{name: {name: 0.8, "resize": 6} for name in ("brightness", "contrast", "saturation")},
    "hls": {"random_h": 36, "random_s": 50, "random_l": 20},
    "pca": {"pca_noise": 0.5},
    "light": {"max_random_contrast": 0.2, "max_random_illumination": 40, "std_g": 2, "scale": 3},
    "det pad": {"rand_pad_prob": 0.7, "max_pad_scale": 3, "rand_mirror_prob": 0.3},
    "det samplers": {"num_crop_sampler": 2, "min_crop_overlaps": (0.1, 0.3), **_CROPS},
    "det coverage": {"crop_emit_mode": "overlap", "max_crop_object_coverages": 0.8, **_CROPS},
    "det colours": {
        **{f"max_random_{x}": 30 for x in ("hue", "saturation", "illumination")},
        **{f"random_{x}_prob": 0.5 for x in ("hue", "saturation", "illumination", "contrast")},
        "max_random_contrast": 0.3,
    },
}
RANDOM_OPERATORS = {
    "random_flip_left_right": (),
    "random_flip_top_bottom": (),
    "random_hue": (0.1, 0.4),
    "random_lighting": (0.3,),
    "random_color_jitter": (0.3, 0.5, 0.4, 0.1),
}


def spread(mx, name):
    """The mean and the standard deviation of every value, over many draws from one image."""
    rows, columns = np.indices((48, 64))
    image = np.dstack([40 + 4 * rows, 230 - 3 * columns, rows + columns]).astype("uint8")
    if name in RANDOM_OPERATORS:
        mx.random.seed(0)
        small, function = mx.nd.array(image[::24, ::32]), getattr(mx.nd.image, name)
        draws = [function(small, *RANDOM_OPERATORS[name]).asnumpy().ravel() for _ in range(DRAWS)]
        return np.float32([np.mean(draws, 0), np.std(draws, 0)])
    writer, boxes = mx.recordio.MXRecordIO(f"{name}.rec", "w"), name.startswith("det")
    record = mx.recordio.pack_img((0, objects(0) if boxes else 0, 0, 0), image, 3, ".png")
    for _ in range(DRAWS):
        writer.write(record)
    writer.close()
    source = {"path_imgrec": f"{name}.rec", "data_shape": (3, 4, 6), "batch_size": DRAWS}
    kind = "ImageDetRecordIter" if boxes else "ImageRecordIter"
    batch = record_iter(mx, kind, **source, **RANDOM_KEYWORDS[name]).next()
    data, label = (x[0].asnumpy().reshape(DRAWS, -1) for x in (batch.data, batch.label))
    draws = np.c_[data, label * 100]
    return np.float32([draws.mean(0), draws.std(0)])


def run(mx, name):
    random.seed(0)
    np.random.seed(0)
    return [x.asnumpy() if hasattr(x, "asnumpy") else np.array(x) for x in SCRIPTS[name][0](mx)]


if __name__ == "__main__":  # from tests/: python -m recorded.images
    import mxnet

    if not os.path.exists(IMAGES):
        write_samples(mxnet, IMAGES, INDEX, OBJECTS)
    results = {}
    for name in SCRIPTS:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            results.update({f"{name}/{n}": value for n, value in enumerate(run(mxnet, name))})
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        results.update({x: spread(mxnet, x) for x in (*RANDOM_KEYWORDS, *RANDOM_OPERATORS)})
    np.savez_compressed(PATH, **results)
    os._exit(0)
