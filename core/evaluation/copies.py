"""Recognises a photo again after it has been re-saved, resized, mirrored, turned by quarters or made grey.

Thumbnails only propose the likeliest originals, because two photos of one fixture look the same at that size. A copy
must also share its original's fine detail, and differ from it in no place, as a different defect would.
"""

from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ..diffusion.cells import touched
from .examples import Example

_POSES = [(mirrored, turns) for mirrored in (False, True) for turns in range(4)]
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_THUMBNAIL = 32
_PROPOSALS = 6
_ALIKE = 0.9  # the least correlation of two thumbnails that is worth a closer look
_SIDE = 128  # at which two photos are compared, or less if one is smaller
_SLIP = 0.7  # pixels by which resizing may have moved an edge
# Saving at JPEG quality 30 changes a photo by up to 5 levels, and separate photos of one fixture differ by 12 or more.
_MOST_LEVELS = 9.0
_LEAST_DETAIL = 0.1
_LEAST_NOISE = 0.25
_FAINTEST = 0.08  # levels: compression wipes out detail that is fainter
# Resizing with no filter changes a photo far more. That is allowed for only where the defects' labels agree too.
_SAME_LABEL = 0.5
_ROUGH_LEVELS = 30.0
_ROUGH_DETAIL = 0.5
_CLEARANCE = 16  # a sample is its good photo's own from this many pixels beyond its label, even as a JPEG
_NOISY = 0.5  # the least share of pixels that differ from their neighbours, on a photo that no other can equal
_UNCHANGED = 0.98


def originals(photos: Sequence[Example], sources: Sequence[Example]) -> dict[Example, Example]:
    """Map each of `photos` that is a copy to its original, which is one of `sources` or an earlier photo."""
    everything = [*sources, *photos]
    thumbnails = torch.stack([_thumbnail(example) for example in everything])
    by_digest: dict[str, Example] = {}
    for example in everything:
        by_digest.setdefault(example.digest, example)
    by_upload = {_upload(source): source for source in sources if _upload(source)}
    found = {}
    for number, photo in enumerate(photos, len(sources)):
        if photo.digest and by_digest[photo.digest] is not photo:
            found[photo] = by_digest[photo.digest]
            continue
        if _upload(photo) in by_upload:
            found[photo] = by_upload[_upload(photo)]
            continue
        poses = torch.stack([_posed(thumbnails[number], pose) for pose in _POSES])
        correlations = (thumbnails[:number].flatten(1) @ poses.flatten(1).T).flatten()
        best = correlations.topk(min(_PROPOSALS, len(correlations)))
        for proposal in best.indices[best.values >= _ALIKE].tolist():
            earlier, pose = divmod(proposal, len(_POSES))
            if _is_copy(photo, _POSES[pose], everything[earlier], is_source=earlier < len(sources)):
                found[photo] = found.get(everything[earlier], everything[earlier])
                break
    return found


def _upload(photo: Example) -> str:
    """Return the name that Roboflow's cropped and turned variants of one photo share, if the photo is one of them."""
    name, is_variant, _ = PurePosixPath(photo.name).name.partition(".rf.")
    return name if is_variant else ""


def _is_copy(photo: Example, pose: tuple[bool, int], original: Example, *, is_source: bool) -> bool:
    image, label = _posed(photo.image, pose), _posed(photo.label, pose)
    if photo.labels and is_source and _drawn_on(image, label, original):
        return True
    if photo.labels and not original.labels:
        return False  # a faint defect can be all that tells a part from a good one
    levels, detail, noise = _likeness(image, original.image)
    overlap = _overlap(label, original.label)
    if overlap > _SAME_LABEL and levels < _ROUGH_LEVELS and detail > _ROUGH_DETAIL:
        return True
    return levels < _MOST_LEVELS and detail > _LEAST_DETAIL and (overlap > 0 or noise > _LEAST_NOISE)


def _overlap(*labels: Tensor) -> float:
    """Return the IoU of two labels, at the size of a thumbnail."""
    first, second = (touched(label, (_THUMBNAIL, _THUMBNAIL)) for label in labels)
    return int((first & second).sum()) / max(int((first | second).sum()), 1)


def _drawn_on(image: Tensor, label: Tensor, original: Example) -> bool:
    """Whether the image has the original's very noise away from the label, which only a generated one can."""
    if image.shape != original.image.shape:
        return False
    away = torch.from_numpy(~ndimage.maximum_filter((label | original.label).numpy(), 2 * _CLEARANCE + 1))
    noisy = (original.image != original.image.roll(1, 2)).any(0)
    same = (image == original.image).all(0)
    return bool(noisy[away].float().mean() > _NOISY and same[away & noisy].float().mean() > _UNCHANGED)


def _likeness(first: Tensor, second: Tensor) -> tuple[float, float, float]:
    """Return two images' largest difference in levels, and the correlation of their fine detail.

    The correlation is taken twice: everywhere, and on the flatter half, where fine detail is the camera's noise.
    """
    size = [min(_SIDE, one, other) for one, other in zip(first.shape[1:], second.shape[1:], strict=True)]
    small = [ndimage.gaussian_filter(_resized(image, size).numpy(), (0, 1, 1)) for image in (first, second)]
    # The greyer one is fitted from the other's channels, since there are many ways of making a photo grey.
    greyer, other = sorted(small, key=lambda image: float(image.std(0).mean()))
    grey = _luma(greyer)
    channels = other.reshape(3, -1).T - other.mean((1, 2))
    from scipy.optimize import nnls  # which is slow to import

    weights, _ = nnls(channels, (grey - grey.mean()).ravel())
    fitted = grey.mean() + (channels @ weights).reshape(grey.shape)
    slope = ndimage.maximum_filter(ndimage.gaussian_gradient_magnitude(grey, 0.7), 3)
    levels = float((np.abs(grey - fitted) - _SLIP * slope).max())
    details = np.stack([ndimage.laplace(_luma(image)) for image in small])
    flat = slope <= np.median(slope)
    return levels, _correlation(*details.reshape(2, -1)), _correlation(*details[:, flat])


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the correlation of two images' detail, or 1 if one has lost too much of it to disagree."""
    fainter, stronger = sorted(float(np.median(np.abs(detail))) for detail in (first, second))
    if fainter < max(_FAINTEST, stronger / 2):
        return 1.0
    return float(np.corrcoef(np.sign(first), np.sign(second))[0, 1])


def _thumbnail(example: Example) -> Tensor:
    """Return a grey square with a mean of 0 and a length of 1, so that a product of two is their correlation."""
    grey = torch.from_numpy(_luma(_resized(example.image, [_THUMBNAIL, _THUMBNAIL]).numpy()))
    return F.normalize((grey - grey.mean()).flatten(), dim=0).view_as(grey)


def _luma(image: np.ndarray) -> np.ndarray:
    """Return the brightness, which JPEG keeps far better than colour."""
    return np.tensordot(_LUMA, image, 1)


def _resized(image: Tensor, size: list[int]) -> Tensor:
    return F.interpolate(image[None].float(), size, mode="bilinear", antialias=True)[0]


def _posed(image: Tensor, pose: tuple[bool, int]) -> Tensor:
    mirrored, turns = pose
    return (image.flip(-1) if mirrored else image).rot90(turns, (-2, -1))
