"""Turns a picture into the tensor that an input takes."""

from __future__ import annotations

import io
import math
from typing import TYPE_CHECKING

import attrs
import numpy as np

from graphir.errors import FileError, InputError, UnsupportedError
from graphir.tensor import Array, DType, Shape, TensorInfo

if TYPE_CHECKING:
    from PIL.Image import Image

MODES = {3: "RGB", 1: "L", 4: "RGBA"}
"""Pillow's mode for each number of channels, the likeliest first."""
# Pillow takes its memory row by row, so with no limit the system would kill the process.
_MOST_PIXELS = 1 << 26
_TIFF_BITS_PER_SAMPLE = 258


@attrs.frozen
class Preprocessing:
    """A pixel from 0 to 255 becomes (pixel - mean) * scale. Empty tuples mean the defaults."""

    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    bgr: bool = False


def read_picture(path: str, data: bytes, info: TensorInfo, preprocessing: Preprocessing) -> Array:
    """Open sizes are taken from the picture, and a batch is filled with copies of it."""
    picture = _open(path, data)
    shape = _with_channels(info.shape)
    axis = _channel_axis(shape)
    if axis is None or info.dtype is DType.BOOL:
        raise InputError(
            f"{info} is not the type of a picture with 1, 3 or 4 channels; "
            "pass a .npy file, or give open sizes with --shape"
        )
    channels, (height, width) = shape[axis], shape[-2:] if axis == -3 else shape[-3:-1]
    pixels = _resized(picture.convert(MODES[channels]), height, width)
    if preprocessing.bgr and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    x = np.moveaxis(_values(pixels, info, preprocessing), -1, axis)
    if info.rank == 4:
        return np.repeat(x[np.newaxis], shape[0] or 1, axis=0)
    return x[..., 0] if info.rank == 2 else x


def _with_channels(shape: Shape) -> Shape:
    """HW, and NHW with an open batch, are grey pictures: they get an axis for the one channel."""
    if len(shape) == 2 and shape[0]:
        return (*shape, 1)
    if len(shape) == 3 and shape[0] is None and shape[-1] not in (None, *MODES):
        return (1, *shape[1:])
    return shape


def _channel_axis(shape: Shape) -> int | None:
    if len(shape) not in (3, 4):
        return None
    for channels in MODES:
        for axis, sides in [(-1, shape[-3:-1]), (-3, shape[-2:])]:
            # A side of 1 marks a vector, such as [1, 784].
            if shape[axis] == channels and 1 not in sides and 0 not in sides:
                return axis
    return None


def _open(path: str, data: bytes) -> Image:
    """The picture upright, with 8 bits a channel."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise UnsupportedError("pictures need Pillow: pip install pillow") from None
    try:
        with Image.open(io.BytesIO(data)) as stored:
            bits, picture = _level_bits(stored), ImageOps.exif_transpose(stored)
        if not picture.mode.startswith(("I", "F")):
            return picture.convert("RGBA")
        levels = np.asarray(picture)
    except UnidentifiedImageError:
        raise FileError(
            f"{path} is not a .npy file, a .npz file or a picture that Pillow can open"
        ) from None
    except Exception as error:
        # Each of Pillow's decoders has its own ways to fail.
        raise FileError(f"cannot read the picture {path}: {error}") from None
    if bits is None:
        raise InputError(f"{path} holds numbers of unknown range; pass them as a .npy file")
    # Pillow's own conversion clips 16-bit levels at 255.
    return Image.fromarray(np.rint(levels * (255 / (2**bits - 1))).astype(np.uint8))


def _level_bits(stored: Image) -> int | None:
    """Of a deep grey picture. Floats, signed levels and those of 32 bits have no agreed white."""
    if stored.mode.startswith("I;16"):
        return int(getattr(stored, "tag_v2", {}).get(_TIFF_BITS_PER_SAMPLE, [16])[0])
    # Pillow gives these formats' 16 bits in a mode of 32.
    return 16 if stored.mode == "I" and stored.format in ("PNG", "PPM") else None


def _resized(picture: Image, height: int | None, width: int | None) -> Array:
    from PIL.Image import Resampling

    size = (width or picture.width, height or picture.height)
    if math.prod(size) > _MOST_PIXELS:
        raise InputError(
            f"a picture of {size[0]}x{size[1]} is over the limit of {_MOST_PIXELS:,} pixels; "
            "give a smaller --shape, or pass a .npy file"
        )
    return np.atleast_3d(np.asarray(picture.resize(size, Resampling.BILINEAR), np.float64))


def _values(pixels: Array, info: TensorInfo, preprocessing: Preprocessing) -> Array:
    mean, scale, dtype = preprocessing.mean, preprocessing.scale, info.dtype.numpy
    channels = pixels.shape[-1]
    for option, numbers in [("--mean", mean), ("--scale", scale)]:
        if len(numbers) not in (0, 1, channels):
            raise InputError(f"{option} has {len(numbers)} numbers for {channels} channel(s)")
    if dtype.itemsize == 1 and not mean and not scale:
        codes: Array = pixels + np.iinfo(dtype).min
        return codes.astype(dtype)
    is_real = info.dtype.is_float or info.quantization is not None
    x: Array = (pixels - (mean or 0)) * (scale or (1 / 255 if is_real else 1))
    if info.dtype.is_float:
        return x.astype(dtype)
    if quantization := info.quantization:
        x = np.rint(x / quantization.scale) + quantization.zero_point
    limits = np.iinfo(dtype)
    x = np.rint(x).clip(limits.min, limits.max)
    return x.astype(dtype)
