"""From an image file of any depth to its pixels."""

from __future__ import annotations

import importlib.util
import io
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from opregistry.errors import Error, FileError
from opregistry.io.files import files_in, read_bytes

if TYPE_CHECKING:
    from PIL.Image import Image

# What Pillow's decoders raise for damaged files.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, NotImplementedError)
# TIFF's tags.
_BITS_PER_SAMPLE, _PHOTOMETRIC, _PLANAR = 258, 262, 284


def read_pixels(file: Path) -> np.ndarray:
    """Upright RGBA. It is uint8, unless the file has floats or wide integers, which state no range."""
    _require_pillow(f"{file} is not a .npy or .npz file.")
    from PIL import Image, ImageOps, UnidentifiedImageError

    contents = read_bytes(file)
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(contents)) as stored:
            tags = getattr(stored, "tag_v2", {})
            bits = int(np.max(tags.get(_BITS_PER_SAMPLE, 16)))
            if len(stored.getbands()) > 1:
                # Pillow decodes the first as if it had 8 bits, and turns the second's white to black.
                if tags.get(_PLANAR) == 2 and bits > 8 and len(stored.tile) > 1:
                    raise ValueError(f"its channels of {bits} bits lie in separate planes; save it as PNG")
                if stored.format == "JPEG2000" and _jpeg2000_bits(contents) > 8:
                    raise ValueError("it is JPEG 2000 in colour of more than 8 bits; save it as PNG")
            return _rgba(ImageOps.exif_transpose(stored), stored.format, bits, tags.get(_PHOTOMETRIC) == 0)
    except UnidentifiedImageError:
        hint = " Save a TIFF of several float channels as .npy." * contents.startswith((b"II*", b"MM\0*"))
        raise FileError(f"{file} is neither a .npy, a .npz nor an image that Pillow reads.{hint}") from None
    except (*_DAMAGE, Image.DecompressionBombError) as error:
        raise FileError(f"Cannot decode the image {file}: {error}") from None


def _jpeg2000_bits(contents: bytes) -> int:
    """From the first component's entry in the header that begins the code stream."""
    header = re.search(rb"(?s)\xff\x4f\xff\x51.{38}(.)", contents)
    return (header[1][0] & 0x7F) + 1 if header else 8


def _rgba(image: Image, container: str | None, bits: int, zero_is_white: bool) -> np.ndarray:
    if image.mode != "F" and not image.mode.startswith("I"):
        return np.asarray(image.convert("RGBA"))
    gray = np.asarray(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and container in ("PNG", "PPM")):
        # The top 8 bits, as OpenCV takes them.
        gray = (gray >> (bits - 8)).astype(np.uint8)
        gray = 255 - gray if zero_is_white else gray
    else:
        gray = gray.astype(np.float32)
    return np.stack([gray, gray, gray, np.full_like(gray, 255)], -1)


def images_in(folder: Path) -> list[Path]:
    """The files with the suffix of an image that Pillow reads, in order of name."""
    _require_pillow(f"{folder} is a folder.")
    from PIL import Image

    suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    # Pillow knows these only to say that it cannot decode them.
    suffixes -= {".h5", ".hdf", ".grib", ".bufr", ".mpg", ".mpeg"}
    return [file for file in files_in(folder) if file.suffix.lower() in suffixes]


def _require_pillow(why: str) -> None:
    if importlib.util.find_spec("PIL") is None:
        raise Error(f"{why} To read images, install opregistry's [image] extra.")
