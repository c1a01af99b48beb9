"""Gluon's data sets, downloads and published weights, on files that the tests make and serve."""

import gzip
import hashlib
import io
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support.server import idx, site_fixture, zipped  # noqa: F401

import minigraph as mx
from minigraph.gluon import _published, data, utils
from minigraph.gluon.contrib.data import IntervalSampler, text
from minigraph.gluon.data import vision
from minigraph.gluon.model_zoo import model_store
from minigraph.gluon.model_zoo.vision import _parts, get_model, get_resnet

PIXELS = np.random.RandomState(0).randint(0, 256, (5, 32, 32, 3), "uint8")
LABELS = np.uint8([3, 1, 4, 1, 5])
WORDS = " = Été = \n\n the cat saw the dog \n a <unk> saw \n"
own_files = pytest.mark.filterwarnings("ignore:.*is not the published file")


def sha1(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def publish(site, monkeypatch):
    """Make these a data set's published files, and serve those that are compressed."""

    def publish(dataset, files):
        for name, content in files.items():
            assert f"dataset/{dataset}/{name}" in _published.CHECKSUMS
            monkeypatch.setitem(_published.CHECKSUMS, f"dataset/{dataset}/{name}", sha1(content))
            if name.endswith((".gz", ".zip")):
                site.files[f"/gluon/dataset/{dataset}/{name}"] = content

    return publish


def tarred(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, part in files.items():
            entry = tarfile.TarInfo(f"batches/{name}")
            entry.size = len(part)
            archive.addfile(entry, io.BytesIO(part))
    return content.getvalue()


def cifar(images, *labels):
    return np.column_stack(
        [*labels, images.transpose(0, 3, 1, 2).reshape(len(images), -1)]
    ).tobytes()


def assert_samples(dataset, images, labels):
    ((found, classes),) = data.DataLoader(dataset, 100)
    np.testing.assert_array_equal(found.asnumpy(), images, strict=True)
    np.testing.assert_array_equal(classes.asnumpy(), np.int32(labels), strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "name"), [(vision.MNIST, "mnist"), (vision.FashionMNIST, "fashion-mnist")]
)
def test_mnist_is_fetched_once_into_the_usual_folder(kind, name, site, publish):
    grey = PIXELS[:, :28, :28, :1]
    for part, count in ("train", 5), ("t10k", 2):
        for role, values in ("images-idx3", grey[..., 0]), ("labels-idx1", LABELS):
            publish(name, {f"{part}-{role}-ubyte.gz": gzip.compress(idx(values[:count]))})
    assert_samples(kind(), grey, LABELS)
    assert_samples(kind(train=False), grey[:2], LABELS[:2])
    assert kind(f"home/datasets/{name}", transform=lambda x, y: (x.shape, y))[2] == ((28, 28, 1), 4)
    assert len(site.asked) == 4


@pytest.mark.filterwarnings("error")
def test_cifar_comes_out_of_its_archive(site, publish):
    files = {f"data_batch_{n + 1}.bin": cifar(PIXELS[[n]], LABELS[[n]]) for n in range(5)}
    files["test_batch.bin"] = cifar(PIXELS[:2], LABELS[:2])
    publish("cifar10", {**files, "cifar-10-binary.tar.gz": tarred(files)})
    files = dict.fromkeys(["train.bin", "test.bin"], cifar(PIXELS, LABELS, LABELS * 10))
    publish("cifar100", {**files, "cifar-100-binary.tar.gz": tarred(files)})
    assert_samples(vision.CIFAR10(), PIXELS, LABELS)
    assert_samples(vision.CIFAR10(train=False), PIXELS[:2], LABELS[:2])
    assert_samples(vision.CIFAR100(), PIXELS, LABELS)
    assert_samples(vision.CIFAR100(fine_label=True, train=False), PIXELS, LABELS * 10)
    assert len(site.asked) == 2


def test_a_users_own_file_is_used_and_kept(site):
    Path("test_batch.bin").write_bytes(cifar(PIXELS, LABELS))
    with pytest.warns(UserWarning, match=r"test_batch\.bin is not the published file"):
        assert_samples(vision.CIFAR10(".", train=False), PIXELS, LABELS)
    assert not site.asked


@own_files
@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("test_batch.bin", cifar(PIXELS, LABELS)[:-1], "CIFAR10: it is truncated"),
        ("test_batch.bin", cifar(PIXELS, LABELS + 9), "CIFAR10: it is truncated or damaged"),
        ("test_batch.bin", b"", "it is empty"),
        ("test_batch.bin", b"<html>", "it is a web page"),
        ("cifar-10-binary.tar.gz", tarred({"test_batch.bin": PIXELS.tobytes()})[:-999], "damaged"),
        ("cifar-10-binary.tar.gz", tarred({"other": b"1"}), r"holds no test_batch\.bin"),
    ],
    ids=range(6),
)
def test_a_damaged_file_is_named(name, content, words):
    Path(name).write_bytes(content)
    with pytest.raises(mx.MXNetError, match=f"{name}.*{words}"):
        vision.CIFAR10(".", train=False)
    assert os.listdir() == [name]


def test_what_cannot_be_fetched_says_where_to_put_it(site):
    with pytest.raises(
        mx.MXNetError, match=r"404.*put a copy of it at .*home/datasets/mnist/train"
    ):
        vision.MNIST()
    site.files["/gluon/dataset/mnist/train-images-idx3-ubyte.gz"] = b"something else"
    with pytest.raises(mx.MXNetError, match=f"checksum {sha1(b'something else')}, not 6c95f4b0"):
        vision.MNIST()
    assert not os.listdir("home/datasets/mnist")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("kind", "name"), [(text.WikiText2, "2"), (text.WikiText103, "103")])
def test_wikitext(kind, name, publish):
    files = {"wiki.train.tokens": WORDS.encode(), "wiki.valid.tokens": b"the bird saw\n"}
    archive = zipped({f"wikitext/{key}": content for key, content in files.items()})
    publish(f"wikitext-{name}", {**files, f"wikitext-{name}-v1.zip": archive})
    train = kind(seq_len=4)
    tokens = ["<unk>", "<eos>", "=", "saw", "the", "a", "cat", "dog", "Été"]
    assert train.vocabulary.idx_to_token == tokens and train.frequencies["saw"] == 2
    stream = np.int32([2, 8, 2, 1, 4, 6, 3, 4, 7, 1, 5, 0, 3])
    assert_samples(train, stream[:-1].reshape(3, 4), stream[1:].reshape(3, 4))
    held_out = kind(segment="validation", vocab=train.vocabulary, seq_len=3)
    assert_samples(held_out, np.int32([[4, 0, 3]]), [[0, 3, 1]])


@own_files
def test_text_as_other_systems_save_it():
    def read(content):
        Path("wiki.test.tokens").write_bytes(content)
        dataset = text.WikiText2(".", "test", seq_len=13)
        return dataset.vocabulary.to_tokens(dataset[0][0].asnumpy().tolist())

    for ending in "\r\n", "\r":
        assert read(WORDS.replace("\n", ending).encode("utf-8-sig")) == read(WORDS.encode())
    assert len(text.WikiText2(".", "test", seq_len=14)) == 0
    for encoding in "utf-16", "latin-1":
        with pytest.raises(mx.MXNetError, match="line 1 should be text in UTF-8"):
            read(WORDS.encode(encoding))


def png(image, label=0):
    return mx.recordio.pack_img((0, label, 0, 0), image[..., ::-1], img_fmt=".png")


def test_a_folder_for_each_class():
    names = ["set/cat/b.PNG", "set/cat/ü.png", "set/dog/a.png"]
    for name, image in zip(names, PIXELS, strict=False):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(mx.recordio.unpack(png(image))[1])
    for name in "set/README", "set/cat/._b.PNG", "set/dog/Thumbs.db":
        Path(name).write_text("no image")
    with pytest.warns(UserWarning, match=r"README.*\._b\.PNG.*Thumbs"):
        dataset = vision.ImageFolderDataset("set", transform=lambda x, y: (x, np.int32(y)))
    assert dataset.synsets == ["cat", "dog"] and [name for name, _ in dataset.items] == names
    assert_samples(dataset, PIXELS[:3], [0, 0, 1])


@pytest.mark.parametrize("threads", [False, True])
def test_workers_share_a_record_file(threads):
    with mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w") as file:
        for number, image in enumerate(PIXELS):
            file.write_idx(90 - number, png(image, LABELS[number]))
        file.write_idx(7, png(PIXELS[0])[:40])
    dataset = vision.ImageRecordDataset("a.rec")
    loader = data.DataLoader(dataset.take(5), 1, num_workers=2, thread_pool=threads)
    images, labels = (mx.nd.concat(*x, dim=0).asnumpy() for x in zip(*loader, strict=True))
    assert np.array_equal(images, PIXELS) and np.array_equal(labels, LABELS)
    assert vision.ImageRecordDataset("a.rec", flag=0)[1][0].shape == (32, 32, 1)
    with pytest.raises(mx.MXNetError, match=r"a\.rec: record 7: .* not an image"):
        dataset[5]


@pytest.mark.parametrize(
    ("kind", "arguments", "operator", "parameters"),
    [
        ("RandomFlipLeftRight", (), "random_flip_left_right", ()),
        ("RandomFlipTopBottom", (), "random_flip_top_bottom", ()),
        ("RandomBrightness", (1.5,), "random_brightness", (0, 2.5)),
        ("RandomContrast", (0.25,), "random_contrast", (0.75, 1.25)),
        ("RandomSaturation", (0.25,), "random_saturation", (0.75, 1.25)),
        ("RandomHue", (0.25,), "random_hue", (0.75, 1.25)),
        ("RandomColorJitter", (0.1, 0.2, 0.3, 0.4), "random_color_jitter", (0.1, 0.2, 0.3, 0.4)),
        ("RandomLighting", (0.5,), "random_lighting", (0.5,)),
    ],
)
def test_a_random_transform_is_its_operator(kind, arguments, operator, parameters, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")

    def draws(function):
        mx.random.seed(1)
        return np.array([function(mx.nd.array(PIXELS[0])).asnumpy() for _ in range(8)])

    transform = getattr(vision.transforms, kind)(*arguments)
    wanted = draws(lambda x: getattr(mx.nd.image, operator)(x, *parameters))
    assert wanted.std(0).any()
    assert kind == "RandomColorJitter" or np.array_equal(draws(transform), wanted)
    transform.hybridize()
    assert np.array_equal(draws(transform), wanted)


def test_eager_colour_jitter_makes_the_chosen_changes_in_either_order(monkeypatch):
    def log(name):
        return lambda x, *limits: [*(x if isinstance(x, list) else []), (name, *limits)]

    for name in "brightness", "hue":
        monkeypatch.setitem(vars(mx.nd.image), f"random_{name}", log(name))
    jitter = vision.transforms.RandomColorJitter(brightness=0.5, hue=0.25)
    changes = ("brightness", 0.5, 1.5), ("hue", 0.75, 1.25)
    assert {tuple(jitter(mx.nd.array(PIXELS[0]))) for _ in range(20)} == {changes, changes[::-1]}


@pytest.mark.parametrize("threads", [False, True])
def test_workers_share_fused_transforms(threads):
    steps = vision.transforms.ToTensor(), vision.transforms.Normalize(0.5, 0.25)
    samples = data.SimpleDataset(mx.nd.array(PIXELS, dtype="uint8"))
    samples = samples.transform(vision.transforms.Compose(steps))
    found = mx.nd.concat(*data.DataLoader(samples, 1, num_workers=2, thread_pool=threads), dim=0)
    np.testing.assert_allclose(found.asnumpy(), PIXELS.transpose(0, 3, 1, 2) / 63.75 - 2, 0, 1e-6)


def test_compose_leaves_its_list_alone():
    steps = [vision.transforms.Resize(4), vision.transforms.ToTensor()]
    assert vision.transforms.Compose(steps)(mx.nd.array(PIXELS)).shape == (5, 3, 4, 4)
    assert len(steps) == 2


def test_an_interval_sampler_knows_its_length():
    assert [len(IntervalSampler(11, 4, rollover)) for rollover in (True, False)] == [11, 3]


def test_download_keeps_a_file_only_if_its_checksum_is_right(site):
    url, site.files["/b.txt"] = f"{site.url}/b.txt", b"right"
    assert utils.download(url) == "b.txt" and utils.download(url, "x/") == "x/b.txt"
    Path("b.txt").write_bytes(b"wrong")
    assert Path(utils.download(url, ".")).read_bytes() == b"wrong"
    with pytest.raises(mx.MXNetError, match="checksum"):
        utils.download(url, sha1_hash="0" * 40, retries=1)
    assert utils.check_sha1("b.txt", sha1(b"wrong")) and len(site.asked) == 3
    assert Path(utils.download(url, sha1_hash=sha1(b"right"))).read_bytes() == b"right"
    with pytest.warns(UserWarning, match="verify_ssl"):
        utils.download(url, overwrite=True, verify_ssl=False)
    assert len(site.asked) == 5


@pytest.fixture
def weights():
    net = get_model("squeezenet1.1", classes=2)
    net.initialize()
    net.infer_shape(mx.nd.zeros((1, 3, 224, 224)))
    for param in net.collect_params().values():
        param._finish_deferred_init()
    net.save_parameters("saved")
    return Path("saved").read_bytes()


def assert_loaded(**options):
    net = get_model("SqueezeNet1.1", classes=2, pretrained=True, **options)
    found = net.output[0].weight.data()
    assert np.array_equal(found.asnumpy(), mx.nd.load("saved")["output.0.weight"].asnumpy())
    assert found.context == options.get("ctx", mx.cpu())


def test_pretrained_weights_are_read_from_the_usual_folders(weights, site, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder, options in [
        ("home/models", {}),
        (".mxnet/models", {"ctx": mx.cpu(1)}),
        ("mine", {"root": "~/mine"}),
    ]:
        os.makedirs(folder)
        Path(folder, "squeezenet1.1-33ba0f93.params").write_bytes(weights)
        with pytest.warns(UserWarning, match=f"{folder}.* is not the published file"):
            assert_loaded(**options)
        monkeypatch.delenv("MXNET_HOME", raising=False)
    assert not site.asked


@pytest.mark.filterwarnings("error")
def test_missing_weights_are_fetched_and_checked(weights, site, monkeypatch):
    monkeypatch.setitem(model_store._model_sha1, "squeezenet1.1", sha1(weights))
    monkeypatch.setenv("MXNET_GLUON_REPO", f"{site.url}/mine")
    stem = f"squeezenet1.1-{sha1(weights)[:8]}"
    site.files[f"/mine/gluon/models/{stem}.zip"] = zipped({f"{stem}.params": weights[:-1]})
    with pytest.raises(mx.MXNetError, match="checksum"):
        assert_loaded()
    assert not os.listdir("home/models")
    site.files[f"/mine/gluon/models/{stem}.zip"] = zipped({f"{stem}.params": weights})
    assert_loaded(), assert_loaded()
    assert os.listdir("home/models") == [f"{stem}.params"] and len(site.asked) == 2
    model_store.purge()
    assert not os.listdir("home/models")


def test_every_network_asks_for_its_own_weights(monkeypatch):
    monkeypatch.setattr(_parts, "get_model_file", lambda name, root: name)
    monkeypatch.setattr(mx.gluon.Block, "load_parameters", lambda _, x, ctx: asked.append(x))
    asked = []
    for name in model_store._model_sha1:
        get_model(name, pretrained=True)
    assert asked == list(model_store._model_sha1) and len(asked) == len(_parts.MODELS) == 34


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: get_model("resnet50v1"), "use 'resnet50_v1'"),
        (lambda: get_resnet(1, 20), r"num_layers must be one of \[18, 34"),
        (lambda: model_store.get_model_file("mobilenet0.3"), "pretrained network cannot be"),
        (lambda: data.ArrayDataset([1], [1, 2]), r"one length, not \[1, 2\]"),
        (lambda: data.SimpleDataset([1]).shard(2, 2), "no shard 2 among 2"),
        (lambda: text.WikiText2(segment="valid"), "use 'validation'"),
        (lambda: text.Vocabulary(reserved_tokens=["<unk>"]), "must all differ"),
        (lambda: text.Vocabulary().to_tokens([-1]), "from 0 to 0, not -1"),
        (lambda: IntervalSampler(3, 4), "interval must be from 1 to the length"),
        (lambda: vision.transforms.RandomRotation((5, -5)), "must rise"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()
