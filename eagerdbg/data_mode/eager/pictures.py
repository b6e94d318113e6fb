"""Makes test patterns in the form of images and masks, and measures whether two still lie on top of each other."""

import itertools
import math

import numpy as np

from eagerdbg.trace.records import Array

_SMALLEST = 8
_MAX_CHANNELS = 4
#: In this, no flip, turn or shift by a square leaves much in its place.
_PATTERN = np.unpackbits(np.array([158, 179, 62, 168, 228, 1, 75, 29], np.uint8)).reshape(8, 8)
#: The share of a picture that its few commonest values cover: at least in a mask, and at most in a photo.
_LEVELS, _FLAT, _VARIED = 8, 0.75, 0.4
#: Correlations: above which two real pictures show the same, and below which two patterns have parted.
_ALIKE, APART = 0.7, 0.4


def is_picture(array: Array) -> bool:
    """For one example: a height, a width, and maybe channels."""
    return array.dtype.kind in "fiub" and array.ndim in (2, 3) and min(array.shape[:2]) >= _SMALLEST


def pattern_like(real: Array) -> Array:
    """Squares of the picture's lowest and highest value, in all of its channels."""
    low = float(real.min())
    high = max(float(real.max()), low + (real.min() == real.max()))
    rows, columns = (np.arange(size) * min(len(_PATTERN), size // 2) // size for size in real.shape[:2])
    squares = np.where(_PATTERN[np.ix_(rows, columns)], high, low).astype(real.dtype)
    return np.broadcast_to(squares if real.ndim == 2 else squares[..., None], real.shape)


def _plane(picture: Array) -> Array:
    """The channel that varies most."""
    channels = np.atleast_3d(picture).astype(np.float64)
    return channels[..., channels.std((0, 1)).argmax()]


def _correlation(first: Array, second: Array) -> float:
    if min(np.ptp(first), np.ptp(second)) < 1e-6:
        return math.nan
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def _smoothness(plane: Array) -> float:
    return _correlation(plane[1:], plane[:-1]) + _correlation(plane[:, 1:], plane[:, :-1])


def alignment(image: Array, mask: Array) -> float:
    """Their correlation, which a change of colours leaves near 1. NaN where one is blank, or drowned in noise."""
    if not (is_picture(image) and is_picture(mask)) or image.shape[:2] != mask.shape[:2]:
        return math.nan
    first = _plane(image)
    second = _plane(mask)
    return _correlation(first, second) if _smoothness(first) > 0.6 * _smoothness(second) else math.nan


def _flatness(picture: Array) -> float:
    counts = np.unique(picture, return_counts=True)[1]
    return float(np.sort(counts)[-_LEVELS:].sum() / picture.size)


def _is_mask_of(mask: Array, image: Array) -> bool:
    channels = np.atleast_3d(mask).shape[2]
    if channels == 1 and (image.shape[2] > 1 or (image.dtype.kind == "f" and mask.dtype.kind != "f")):
        return True
    return _flatness(mask) >= _FLAT and _flatness(image) <= _VARIED


def are_copies(given: list[Array]) -> bool:
    """Copies of one picture are there to become several views of it."""
    return all(np.array_equal(given[0], picture) for picture in given[1:])


def show_the_same(given: list[Array]) -> bool:
    """Whether they are two versions of one scene, as a noisy photo and a clean one are."""
    return len(given) == 2 and given[0].shape == given[1].shape and _correlation(*map(_plane, given)) > _ALIKE


def images_by_mask(example: list[Array], is_a_pair: bool) -> dict[int, list[int]]:
    """The positions of the masks among the parts of a real example, each with those of the images it may belong to."""
    found: dict[int, list[int]] = {}
    for (at, image), (other, mask) in itertools.permutations(enumerate(example), 2):
        is_image = is_picture(image) and image.ndim == 3 and image.shape[2] <= _MAX_CHANNELS
        fits = is_image and is_picture(mask) and image.shape[:2] == mask.shape[:2]
        if fits and (_is_mask_of(mask, image) or (is_a_pair and len(example) == 2)):
            found.setdefault(other, []).append(at)
    return found
