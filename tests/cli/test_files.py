"""Files as people have them: each works, or gets a message that names the cause."""

import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import graphir as gi
from tests.frontends.tflite.writer import Writer

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
GREY = np.random.default_rng(0).integers(0, 256, (4, 6), np.uint8)
REF = ("--backends", "ref")


@pytest.fixture
def model(one_operator):
    return one_operator("Identity", {"x": [1, "h", "w", 3]})


@pytest.mark.parametrize("name", ["MODEL.TFLITE", "model", "Mes modèles/réseau 1.onnx.bak"])
@pytest.mark.parametrize("kind", ["onnx", "tflite", "gir"])
def test_any_name_will_do(graphir, one_operator, kind, name):
    source, w = one_operator("Neg", {"x": [2]}), Writer()
    if kind == "gir":
        gi.save(gi.load(source), source := Path("model.gir"))
    elif kind == "tflite":
        source.write_bytes(w.finish(w.apply("NEG", [w.input((2,))])))
    Path(name).parent.mkdir(exist_ok=True)
    source.rename(name)
    np.save("x.npy", np.float32([1, -2]))
    Path("x.npy").rename("entrée = 1")

    graphir("run", name, "-i", "entrée = 1", "-o", "Résultat 1.NPY", *REF)

    assert np.load("Résultat 1.NPY").tolist() == [-1, 2]


def twelve_bits(path):
    """Pillow reads these but does not write them, so the levels are packed as 8-bit ones."""
    levels = np.rint(GREY * (4095 / 255)).astype(">u2").view(np.uint8).reshape(4, 6, 2)
    packed = np.packbits(np.unpackbits(levels, axis=2)[..., 4:].reshape(4, -1), axis=1)
    Image.fromarray(packed).save(path)
    data = Path(path).read_bytes()
    for tag, kind, old, new in [(256, 4, 9, 6), (258, 3, 8, 12)]:
        data = data.replace(*(struct.pack("<HHII", tag, kind, 1, each) for each in (old, new)))
    Path(path).write_bytes(data)


def turned(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(GREY)).save(path, exif=exif, lossless=True)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("grey.PNG", Image.fromarray(GREY).save),
        ("grey_alpha.png", Image.fromarray(GREY).convert("LA").save),
        ("rgba.png", Image.fromarray(np.dstack([GREY] * 3 + [~GREY])).save),
        ("palette.gif", Image.fromarray(GREY).convert("P").save),
        ("cmyk.tif", Image.fromarray(GREY).convert("CMYK").save),
        ("16.png", Image.fromarray(GREY * np.uint16(257)).save),
        ("16_big_endian.tif", Image.fromarray((GREY * np.uint16(257)).astype(">u2")).save),
        (
            "16.pgm",
            lambda path: Path(path).write_bytes(b"P5 6 4 65535 " + GREY.repeat(2).tobytes()),
        ),
        ("12.tif", twelve_bits),
        ("turned.webp", turned),
        ("turned.tif", turned),
    ],
)
def test_every_form_of_a_picture_gives_its_pixels(graphir, model, name, write):
    write(name)

    graphir("run", model, "-i", name, "--scale", "1", "-o", "y.npy", *REF)

    np.testing.assert_array_equal(np.load("y.npy")[0], np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    ("role", "content", "cause"),
    [
        ("model", LFS_POINTER, "git lfs pull"),
        ("model", LFS_POINTER.replace(b"\n", b"\r\n"), "git lfs pull"),
        ("model", b"<!DOCTYPE html>", "a web page"),
        ("model", b"", "is empty"),
        ("-i", LFS_POINTER, "git lfs pull"),
        ("-i", b"", "is empty"),
        ("--labels", LFS_POINTER, "git lfs pull"),
        ("--labels", "chat\nzèbre".encode("cp1252"), "save the file as UTF-8"),
        ("--labels", "cat\r\ndog".encode("utf-16"), "save the file as UTF-8"),
        ("--labels", "cat\r\ndog".encode("utf-16-le"), "save the file as UTF-8"),
    ],
)
def test_a_file_that_is_something_else_is_named(graphir, model, role, content, cause):
    Path("the file").write_bytes(content)

    result = graphir("run", *([] if role == "model" else [model, role]), "the file", *REF)

    assert result.status == 1
    assert "the file" in result.err
    assert cause in result.err


def test_a_zip_of_pictures_is_not_taken_for_arrays(graphir, model):
    with zipfile.ZipFile("photos.zip", "w") as archive:
        archive.writestr("cat.png", "pixels")

    assert "unpack it" in graphir("run", model, "-i", "photos.zip", *REF).err


@pytest.mark.parametrize("levels", [np.float32(GREY), np.int32(GREY), GREY - np.int32(99)])
def test_levels_of_unknown_range_are_not_guessed_at(graphir, model, levels):
    Image.fromarray(levels).save("depth.tif")

    assert "unknown range" in graphir("run", model, "-i", "depth.tif", *REF).err
