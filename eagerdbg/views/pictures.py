"""Draws a tensor's values: as a histogram, and as a heat map or an image."""

import base64
import struct
import zlib
from dataclasses import dataclass

import numpy as np

from eagerdbg.trace.records import Array, as_reals
from eagerdbg.views import summary

_BINS = 24
_MAX_MAP = 48
_MAX_IMAGE = 96
_CHANNELS = 1, 3, 4
#: One channel of whole numbers up to this is taken for a mask of classes.
_MAX_CLASS = 32
_NAN = (230, 25, 45)
_INF = (255, 170, 0)
# From low to high. Neither end comes near the two colours above.
_RAMP = np.array([(16, 32, 84), (33, 110, 170), (110, 195, 205), (236, 248, 240)])


@dataclass(frozen=True)
class Histogram:
    counts: list[int]
    low: str
    high: str


@dataclass(frozen=True)
class Picture:
    #: A PNG file, with one pixel per cell.
    png: bytes
    width: int
    height: int
    caption: str

    @property
    def url(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


def _is_drawable(value: Array) -> bool:
    return value.dtype.kind not in "OSUMm" and value.size > 1


def _scaled(reals: Array) -> tuple[Array, str, str]:
    """The finite values from 0 to 1, and the two ends."""
    halves = reals / 2  # So that the distance between any two is finite.
    finite = halves[np.isfinite(halves)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    scaled = (halves - low) / (high - low) if high > low else np.where(np.isfinite(halves), 0.5, halves)
    return scaled, summary.number(2 * low), summary.number(2 * high)


def histogram(value: Array) -> Histogram | None:
    if not _is_drawable(value):
        return None
    scaled, low, high = _scaled(as_reals(value))
    counts = np.histogram(scaled[np.isfinite(scaled)], _BINS, (0, 1))[0]
    return Histogram(counts.tolist(), low, high) if counts.any() and low != high else None


def _png(pixels: Array) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels.astype(np.uint8)))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def _plane(value: Array) -> tuple[Array, bool, str]:
    """Rows, columns and channels to draw, whether they are an image, and which part of the tensor they are."""
    is_image = value.ndim >= 3 and value.shape[-1] in _CHANNELS and min(value.shape[-3:-1]) >= 4
    if not is_image:
        # With channels as columns, a dead one is a stripe.
        columns = next(size for size in reversed(value.shape) if size > 1) if value.ndim > 2 else value.shape[-1]
        rows = value.reshape(-1, columns, 1)
        return rows, False, f"as {rows.shape[0]} rows of {columns}" if value.ndim > 2 else ""
    images = value.reshape(-1, *value.shape[-3:])
    number = next((n for n, image in enumerate(images) if not np.isfinite(as_reals(image)).all()), 0)
    where = [int(position) for position in np.unravel_index(number, value.shape[:-3])] if value.ndim > 3 else ""
    return images[number], True, f"image {where}".strip()


def _shrunk(marked: Array, steps: tuple[int, int]) -> Array:
    """A cell is marked if any of the values that it stands for is."""
    for axis, step in enumerate(steps):
        marked = np.logical_or.reduceat(marked, np.arange(0, marked.shape[axis], step), axis)
    return np.asarray(marked.any(-1))


def _means(scaled: Array, steps: tuple[int, int]) -> Array:
    """Of the finite values that each cell stands for. Taking every nth value would miss whole channels."""
    counts = np.isfinite(scaled)
    sums = np.where(counts, scaled, 0)
    for axis, step in enumerate(steps):
        starts = np.arange(0, scaled.shape[axis], step)
        sums, counts = (np.add.reduceat(totals, starts, axis, dtype=float) for totals in (sums, counts))
    return np.asarray(sums / np.maximum(counts, 1))


def _drawn(plane: Array, is_image: bool, part: str, limit: int | None, white: int | None) -> Picture:
    """Without a value for `white`, the least value is dark and the greatest light."""
    reals = as_reals(plane)
    steps = (1, 1) if limit is None else (-(-plane.shape[0] // limit), -(-plane.shape[1] // limit))
    scaled, low, high = _scaled(reals[..., :3])
    if white is not None:
        scaled = reals[..., :3] / white
        low = "0"
        high = str(white)
    shown = _means(scaled, steps)
    if is_image:
        pixels = np.broadcast_to(shown * 255, (*shown.shape[:2], 3)).copy()
    else:
        pixels = np.stack([np.interp(shown[..., 0], np.linspace(0, 1, len(_RAMP)), ramp) for ramp in _RAMP.T], -1)
    pixels[_shrunk(np.isinf(reals), steps)] = _INF
    pixels[_shrunk(np.isnan(reals), steps)] = _NAN
    finite = np.isfinite(reals)
    same = f"all {low}" if finite.all() else f"finite values all {low}"
    scale = same if low == high else f"dark {low}, light {high}"
    shrunk = f"a cell is the mean of {steps[0]} x {steps[1]} values" if steps != (1, 1) else ""
    caption = "; ".join(filter(None, (part, scale if finite.any() else "", shrunk)))
    return Picture(_png(pixels.round()), shown.shape[1], shown.shape[0], caption)


def picture(value: Array, full_size: bool = False) -> Picture | None:
    """Gives a heat map or an image; None for text, or fewer than two values. At full size, a cell is one value."""
    if not _is_drawable(value):
        return None
    plane, is_image, part = _plane(value)
    limit = None if full_size else _MAX_IMAGE if is_image else _MAX_MAP
    return _drawn(plane, is_image, part, limit, 255 if is_image and value.dtype == np.uint8 else None)


def _white_of(plane: Array) -> int | None:
    """Pixels in one of the two usual ranges are drawn on it, so that a change of brightness shows."""
    reals = as_reals(plane[..., :3])
    finite = reals[np.isfinite(reals)]
    if not finite.size or finite.min() < 0 or finite.max() > 255:
        return None
    is_whole = bool((finite == finite.round()).all())
    if finite.max() <= 1:
        return 255 if plane.dtype == np.uint8 and plane.shape[-1] > 1 else 1
    if plane.shape[-1] == 1 and is_whole and finite.max() <= _MAX_CLASS:
        return int(finite.max())
    return 255 if is_whole or finite.max() > _MAX_CLASS else None


def image(value: Array, limit: int | None) -> Picture | None:
    """A picture of one image or mask, with at most `limit` pixels a side. None for values of another shape."""
    if not _is_drawable(value) or value.ndim not in (2, 3, 4):
        return None
    part = ""
    if value.ndim == 4:
        part = f"the first of {len(value)}" if len(value) > 1 else ""
        value = value[0]
    if value.ndim == 2:
        value = value[..., None]
    elif value.shape[-1] not in _CHANNELS and value.shape[0] in _CHANNELS:
        value = np.moveaxis(value, 0, -1)
    if min(value.shape[:2]) < 2:
        return None
    if value.shape[-1] not in _CHANNELS:
        is_one_hot = bool(np.isin(value, (0, 1)).all() and (value.sum(-1) <= 1).all())
        part = "the class of each pixel" if is_one_hot else f"the mean of {value.shape[-1]} channels"
        value = value.argmax(-1)[..., None] if is_one_hot else as_reals(value).mean(-1, keepdims=True)
    return _drawn(value, True, part, limit, _white_of(value))
