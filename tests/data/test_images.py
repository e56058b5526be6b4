import functools
import hashlib
import http.server
import re
import struct
import threading
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from samples import checkpoint, metrics, write_idx, write_image_folder
from sklearn.datasets import load_digits
from torchvision import datasets, models

import lstmlab
from lstmlab.data.base import hold_out
from lstmlab.data.image_folder import ImageFolder
from lstmlab.data.images import Augmentation, decode
from lstmlab.data.mnist import Mnist
from lstmlab.networks.torchvision_model import TorchvisionModel

SMALL = "train cnn_folder --data.size 8 --data.augmentation null --data.batch_size 4 --model.net.widths [8]"


def pixels(path, shape=(3, 4, 4)):
    return next(decode([path], shape))[0]


def test_a_folder_is_learnt_and_predicted_with_its_class_names(command):
    folder = write_image_folder(Path("photos"))
    for clutter in ("red/.DS_Store", "red/._0.png", "red/notes.txt", ".git/x.png", "__MACOSX/red/0.png", "stray.png"):
        (folder / clutter).parent.mkdir(exist_ok=True, parents=True)
        (folder / clutter).write_text("no image")
    assert "12 train, 4 val, 4 test" in command(f"{SMALL} --data.path photos --out run").out
    assert metrics("run")["test/accuracy"] == 1
    command("predict run 'photos/蓝 $blue$' --output answer.csv")
    answer = pd.read_csv("answer.csv")
    assert list(answer) == ["image", "prediction", "p(red)", "p(蓝 $blue$)"]
    assert list(answer.prediction) == ["蓝 $blue$"] * 10
    np.testing.assert_allclose(answer.iloc[:, 2:].sum(axis=1), 1, rtol=1e-6)
    assert lstmlab.load("run").predict(Image.open("photos/red/0.png")).prediction.tolist() == ["red"]


def test_a_given_split_is_kept(tmp_path):
    write_image_folder(tmp_path / "Train", 10)
    write_image_folder(tmp_path / "test", 3)
    data = ImageFolder(tmp_path, size=8)
    data.setup("fit")
    assert [len(split) for split in data.splits] == [16, 4, 6]


def test_a_class_may_be_called_train(tmp_path):
    (write_image_folder(tmp_path) / "red").rename(tmp_path / "train")
    data = ImageFolder(tmp_path, size=8)
    data.setup("fit")
    assert data.facts["classes"] == ["train", "蓝 $blue$"]


def test_copies_of_a_training_image_are_not_tested_on(tmp_path):
    for file in list(write_image_folder(tmp_path).glob("*/*")):
        file.with_stem(f"{file.stem} copy").write_bytes(file.read_bytes())
    data = ImageFolder(tmp_path, size=8)
    data.setup("fit")
    assert [len(part[torch.arange(len(part))][0].unique(dim=0)) for part in data.splits] == [12, 4, 4]


def test_photos_that_cannot_be_opened_are_not_silently_left_out(tmp_path):
    (write_image_folder(tmp_path) / "red/IMG_1.HEIC").write_bytes(b"from a phone")
    with pytest.raises(lstmlab.UserError, match=r"IMG_1\.HEIC.*JPEG"):
        ImageFolder(tmp_path, size=8).setup("fit")


def test_a_broken_image_is_named_before_a_run_starts(command):
    file = write_image_folder(Path("photos")) / "red/3.png"
    file.write_bytes(file.read_bytes()[:100])
    assert "red/3.png" in command(f"{SMALL} --data.path photos", status=2).err
    assert not Path("runs").exists()


def test_other_classes_are_not_scored_as_the_trained_ones(command):
    command(f"{SMALL} --config smoke --data.path {write_image_folder(Path('photos'))} --out run")
    Path("photos/red").rename("photos/green")
    assert "green" in command("test run", status=2).err


def test_grey_transparent_deep_and_rotated_images(tmp_path):
    Image.new("L", (9, 5), 100).save(tmp_path / "grey.png")
    Image.new("RGBA", (9, 5), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((5, 9), 100 * 257, np.uint16)).save(tmp_path / "deep.png")
    assert [np.unique(pixels(tmp_path / f"{name}.png")).tolist() for name in ("grey", "clear", "deep")] == [
        [100],
        [255],
        [100],
    ]
    upright = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3))
    exif = Image.Exif()
    exif[0x0112] = 6  # stored on its side
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "side.png", exif=exif)
    np.testing.assert_array_equal(pixels(tmp_path / "side.png"), np.asarray(upright).transpose(2, 0, 1))


def test_a_torchvision_model_starts_from_published_weights_that_loading_does_not_need(command, monkeypatch):
    published = models.squeezenet1_1().state_dict()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: published)
    net = "lstmlab.networks.torchvision_model.TorchvisionModel --model.net.name squeezenet1_1"
    line = f"train cnn_folder --config smoke --data.path {write_image_folder(Path('photos'))} --model.net {net}"
    assert "--data.size" in command(f"{line} --data.size 8", status=2).err
    command(f"{line} --model.net.pretrained true --model.optimization.learning_rate 1e-9 --out run")
    kernels = checkpoint("run")["state_dict"]["net.model.features.0.weight"]
    torch.testing.assert_close(kernels, published["features.0.weight"])
    monkeypatch.delattr(models.WeightsEnum, "get_state_dict")
    assert len(lstmlab.load("run").predict("photos")) == 20


@pytest.mark.parametrize(("name", "last_layer"), [("densenet121", "classifier."), ("mnasnet0_5", "classifier.1.")])
def test_every_published_weight_but_the_last_layers_is_loaded(name, last_layer, monkeypatch):
    published = models.get_model(name).state_dict()
    for weight in published.values():
        weight += 1
    file = published.copy()
    file._metadata = published._metadata
    for key in list(file):  # DenseNet's file spells norm1 as norm.1
        file[re.sub(r"(denselayer\d+\.(?:norm|conv))(\d\.[wbr])", r"\1.\2", key)] = file.pop(key)
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: file)
    net = TorchvisionModel([3, 32, 32], 2, name, pretrained=True)
    net.prepare_for_training()
    others = [key for key, weight in net.model.state_dict().items() if not torch.equal(weight, published[key])]
    assert others == [f"{last_layer}weight", f"{last_layer}bias"]


def test_published_weights_that_do_not_fit_are_refused(monkeypatch):
    published = models.squeezenet1_1().state_dict()
    del published["features.0.bias"]
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: published)
    net = TorchvisionModel([3, 32, 32], 2, "squeezenet1_1", pretrained=True)
    with pytest.raises(lstmlab.UserError, match=r"features\.0\.bias"):
        net.prepare_for_training()
    monkeypatch.setattr(models, "get_model", lambda *_, **__: models.squeezenet1_0())
    with pytest.raises(lstmlab.UserError, match=r"do not fit features\.0\.weight"):
        net.prepare_for_training()


def save_colour_png(values, path):
    """With 16 bits a channel, which Pillow cannot write."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    body = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)


SAVERS = {
    "12 bits": lambda grey, path: Image.fromarray((16 * grey).astype("u2")).save(path.with_suffix(".png")),
    "colour": lambda grey, path: save_colour_png(np.dstack([16 * grey] * 3), path.with_suffix(".png")),
    "signed": lambda grey, path: Image.fromarray((8 * grey - 1000).astype("i4")).save(path.with_suffix(".tif")),
    "float": lambda grey, path: Image.fromarray((grey / 1e4 - 0.01).astype("f4")).save(path.with_suffix(".tif")),
}


def write_deep_folder(folder, kind):
    """Returns each image's 8-bit original, by class and number."""
    greys = np.random.default_rng(0).integers(0, 128, (2, 40, 8, 8))
    greys[0, :, :4] += 127
    greys[1, :, 4:] += 127
    greys[..., 0, :2] = 0, 255
    for label, number in np.ndindex(2, 40):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        SAVERS[kind](greys[label, number], folder / str(label) / str(number))
    return greys


@pytest.mark.parametrize("kind", SAVERS)
def test_deep_images_give_the_pixels_of_their_8_bit_originals(kind, tmp_path):
    greys = write_deep_folder(tmp_path / "train", kind)
    SAVERS[kind](np.full((8, 8), 4000), tmp_path / "train/0/hot")
    (tmp_path / "test/0").mkdir(parents=True)
    SAVERS[kind](greys[0, 0] // 2, tmp_path / "test/0/dim")
    data = ImageFolder(tmp_path, size=8)
    data.setup("fit")
    images, _ = data.splits.test[torch.tensor([0])]
    np.testing.assert_allclose(255 * images[0], [greys[0, 0] // 2] * 3, atol=1e-3)


def test_a_run_scales_new_deep_images_as_it_did_in_training(command):
    greys = write_deep_folder(Path("scans"), "float")
    command(f"{SMALL} --data.path scans --trainer.max_epochs 3 --out run")
    run = lstmlab.load("run")
    assert metrics("run")["test/accuracy"] == 1 and set(run.predict("scans/1").prediction) == {"1"}
    array = np.stack([greys[1, 0]] * 3)
    for same in (array / 1e4 - 0.01, array.astype("u1"), Image.fromarray(greys[1, 0].astype("u1"))):
        np.testing.assert_allclose(run.predict(same)["p(1)"], run.predict("scans/1/0.tif")["p(1)"], atol=1e-5)


def test_deep_images_of_unknown_scale_get_a_message(tmp_path):
    greys = write_deep_folder(tmp_path, "12 bits")
    with pytest.raises(lstmlab.UserError, match="training images had 8 bits"):
        pixels(tmp_path / "0/0.png")
    for number in range(9):
        SAVERS["float"](greys[0, number], tmp_path / "0" / str(number))
    with pytest.raises(lstmlab.UserError, match="pixel_range"):
        ImageFolder(tmp_path, size=8).setup("fit")


def test_digits_are_predicted_from_arrays_tables_and_dark_on_light_pictures(command):
    command("train bp_digits --trainer.max_epochs 8 --out run")
    digits, run = load_digits(), lstmlab.load("run")
    answer = run.predict(digits.data[:50])
    assert (answer.prediction == digits.target[:50].astype(str)).mean() > 0.8
    pd.testing.assert_frame_equal(run.predict(digits.images[:50]), answer)
    pd.DataFrame(digits.data[:50]).add_prefix("pixel").assign(label=digits.target[:50]).to_csv("rows.csv", index=False)
    pd.testing.assert_frame_equal(run.predict("rows.csv"), answer)
    Image.fromarray((255 - digits.images[0] * 255 / 16).astype(np.uint8)).save("zero.png")
    assert run.predict("zero.png").prediction[0] == "0"
    with pytest.raises(lstmlab.UserError, match="64 pixels"):
        run.predict(np.zeros((4, 16)))


def test_shifts_and_flips_move_whole_pixels():
    torch.manual_seed(0)
    images = torch.zeros(300, 1, 7, 9)
    images[:, 0, 3, 2] = 1
    moved = Augmentation(shift=1, flip=True)(images)
    torch.testing.assert_close(moved.flatten(1).max(1).values, torch.ones(300))
    places = {divmod(int(place), 9) for place in moved.flatten(1).argmax(1)}
    assert places == {(row, column) for row in (2, 3, 4) for column in (1, 2, 3, 5, 6, 7)}


def test_the_split_is_stratified_and_disjoint():
    labels = torch.tensor([0] * 100 + [1] * 20 + [2] * 3 + [3])
    parts = hold_out(labels, 0.25, 0.1)
    assert [labels[part].bincount(minlength=4).tolist() for part in parts] == [
        [65, 13, 1, 1],
        [25, 5, 1, 0],
        [10, 2, 1, 0],
    ]
    assert sorted(torch.cat(parts).tolist()) == list(range(124))


def test_idx_files_read_as_torchvision_reads_them(tmp_path):
    write_idx(tmp_path / "MNIST" / "raw", gzipped=False)
    data, theirs = Mnist(path=tmp_path), datasets.MNIST(tmp_path, train=False)
    data.setup("fit")
    images, labels = data.splits.test[torch.arange(20)]
    assert torch.equal(images[:, 0], theirs.data / 255) and torch.equal(labels, theirs.targets)


def test_idx_files_are_downloaded_once_or_the_message_says_what_to_do(command, monkeypatch, tmp_path):
    served = write_idx(tmp_path / "served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    files = [(name, hashlib.md5((served / name).read_bytes()).hexdigest()) for name, _ in datasets.MNIST.resources]
    monkeypatch.setattr(datasets.MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
    monkeypatch.setattr(datasets.MNIST, "resources", files)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path / "cache")
    line = "train cnn_mnist --config smoke --model.net.widths [2]"
    command(line)
    server.shutdown()
    server.server_close()
    command(line)
    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path / "empty")
    assert "--data.path" in command(line, status=2).err
