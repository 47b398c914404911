import numpy as np
import pytest
from PIL import ExifTags, Image

from graphir import FileError, InputError, Quantization, TensorInfo
from graphir.tools.images import Preprocessing, read_picture

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
GREY = np.asarray(Image.fromarray(PIXELS).convert("L"))


@pytest.fixture
def read(tmp_path):
    def save_and_read(picture, info, exif=b"", **options):
        path = tmp_path / "picture.png"
        picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
        picture.save(path, exif=exif)
        return read_picture(path.name, path.read_bytes(), info, Preprocessing(**options))

    return save_and_read


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 5, 7, 3), PIXELS[None]),
        ((1, 3, 5, 7), PIXELS.transpose(2, 0, 1)[None]),
        ((None, 3, None, None), PIXELS.transpose(2, 0, 1)[None]),
        ((2, 5, 7, 3), np.stack([PIXELS, PIXELS])),
        ((5, 7, 3), PIXELS),
        ((3, 5, 7), PIXELS.transpose(2, 0, 1)),
        ((1, 1, 5, 7), GREY[None, None]),
        ((1, 5, 7, 1), GREY[None, ..., None]),
        ((1, 5, 7), GREY[None]),
        ((None, 5, 7), GREY[None]),
        ((5, 7), GREY),
    ],
)
def test_the_layout_follows_the_shape(read, shape, expected):
    np.testing.assert_array_equal(read(PIXELS, TensorInfo(shape, "uint8")), expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "quantization", "options", "expected"),
    [
        ("float32", None, {}, [0, 0.2, 1]),
        ("float16", None, {"mean": (51,), "scale": (1, 2, 0.5)}, [-51, 0, 102]),
        ("uint8", Quantization(1 / 128, 128), {}, [0, 51, 255]),
        ("int8", Quantization(1 / 128, 0), {}, [-128, -77, 127]),
        ("int8", Quantization(0.5, -3), {"mean": (10,), "scale": (1,)}, [-23, 79, 127]),
        ("int16", Quantization(1 / 1000), {}, [0, 200, 1000]),
        ("int32", None, {}, [0, 51, 255]),
        ("int32", None, {"mean": (1,), "bgr": True}, [254, 50, -1]),
    ],
)
def test_values_follow_the_type(read, dtype, quantization, options, expected):
    info = TensorInfo((1, 2, 2, 3), dtype, quantization)

    x = read(Image.new("RGB", (6, 4), (0, 51, 255)), info, **options)

    np.testing.assert_array_equal(x[0, 0, 0], np.array(expected, dtype), strict=True)


def test_exif_rotation_is_applied(read):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6

    x = read(PIXELS, TensorInfo((None, None, 3), "uint8"), exif=exif)

    np.testing.assert_array_equal(x, np.rot90(PIXELS, -1))


@pytest.mark.parametrize("channels", [3, 4])
def test_alpha_is_kept_only_where_it_is_taken(read, channels):
    rgba = np.dstack([PIXELS, GREY])

    x = read(rgba, TensorInfo((5, 7, channels), "uint8"))

    np.testing.assert_array_equal(x, rgba[..., :channels])


def test_16_bit_levels_are_scaled_not_clipped(read):
    x = read(GREY.astype(np.uint16) * 257, TensorInfo((5, 7, 3), "uint8"))

    np.testing.assert_array_equal(x, np.dstack([GREY] * 3))


@pytest.mark.parametrize("shape", [(), (784,), (1, 784), (None, 784), (1, 8, 9, 10), (None,) * 4])
def test_other_shapes_are_refused(read, shape):
    with pytest.raises(InputError, match="not the type of a picture"):
        read(PIXELS, TensorInfo(shape))


def test_a_mean_must_fit_the_channels(read):
    with pytest.raises(InputError, match="--mean has 3 numbers for 1 channel"):
        read(PIXELS, TensorInfo((1, 1, 5, 7)), mean=(1, 2, 3))


def test_a_truncated_picture_is_refused(tmp_path):
    path = tmp_path / "cut.png"
    Image.fromarray(PIXELS).save(path)
    path.write_bytes(path.read_bytes()[:-60])

    with pytest.raises(FileError, match="cannot read the picture"):
        read_picture(path.name, path.read_bytes(), TensorInfo((5, 7, 3)), Preprocessing())
