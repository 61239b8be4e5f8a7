"""Images as a model's inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from graphfuzz.errors import InputError

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def image_files(path: Path) -> list[Path]:
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")]


def read_image(path: Path, shape: Sequence[int], as_floats: bool, imagenet: bool) -> Any:
    """Cropped and scaled to `shape`, whose channels come first or last. Floats run from 0 to 1."""
    if len(shape) != 3 or not {shape[0], shape[2]} & _MODES.keys():
        raise InputError(f"the model's input does not end in the shape of an image, but in {list(shape)}")
    first = shape[0] in _MODES
    channels, height, width = shape if first else (shape[2], *shape[:2])
    try:
        with Image.open(path) as image:
            fitted = ImageOps.fit(ImageOps.exif_transpose(image).convert(_MODES[channels]), (width, height))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: cannot be read as an image: {error}") from None
    pixels: Any = np.asarray(fitted).reshape(height, width, channels)
    if imagenet and (channels != 3 or not as_floats):
        raise InputError("--imagenet needs a model that takes floats in three channels")
    pixels = pixels / 255 if as_floats else pixels
    pixels = (pixels - _IMAGENET_MEAN) / _IMAGENET_DEVIATION if imagenet else pixels
    return pixels.transpose(2, 0, 1) if first else pixels
