"""What a sample is to be, decided without a model: its good photo, its references and its target masks."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..data.augment import Move
from ..data.masks import fit
from ..data.photos import Photo
from ..data.sets import DefectSet
from ..errors import InputError
from ..pipeline.job import Job
from .outline import Outline
from .part import View
from .search import Search, TargetMask
from .shapes import perlin_blob, scratch
from .surroundings import AllowedRegion, SurfaceMap, Surroundings

_SAME_PHOTO = 6  # tries, after which a sample moves on to the next good photos


class NoRoomError(InputError):
    """Another photo, or another draw of the shape, may still have room."""


class Key(NamedTuple):
    """One try at one sample."""

    defect: str
    number: int
    attempt: int = 0


class Target(NamedTuple):
    reference: int
    spot: TargetMask
    seed: int


@dataclass(frozen=True, eq=False)
class Plan:
    """`photo` is good photo number `good`, after `move`. A `repeat` has a photo and a mask that others have too."""

    key: Key
    good: int
    move: Move
    photo: Photo
    targets: Sequence[Target]
    repeat: bool

    def mask(self) -> Tensor:
        mask = torch.zeros(self.photo.size, dtype=torch.bool)
        for target in self.targets:
            mask[target.spot.box] |= target.spot.mask
        return mask


class _Scene:
    """A good photo after its move, with whatever placing has asked of it so far."""

    def __init__(self, photo: Photo, allowed: Tensor | None) -> None:
        self.photo, self.allowed = photo, allowed
        self.view = cache(lambda: View.of(photo))
        self._grounds: dict[bytes | None, SurfaceMap] = {}

    def grounds(self, site: Surroundings) -> Iterator[SurfaceMap]:
        for part in site.parts(self.view()):
            key = None if part is None else part.tobytes()
            if key not in self._grounds:
                self._grounds[key] = SurfaceMap(self.view(), part)
            yield self._grounds[key]


class Planner:
    """A plan depends only on the inputs, the job and its key.

    Samples take the good photos in turn. `usable` numbers those to take, and lets a sample that keeps failing move on.
    """

    def __init__(self, inputs: DefectSet, job: Job, usable: Sequence[int] | None = None) -> None:
        job.placement.require(len(inputs.shapes))
        self._inputs, self._job = inputs, job
        self._usable, self._roams = usable or range(len(inputs.good)), usable is not None
        self._likenesses = cache(self._read_likenesses)
        self._real = lru_cache(16)(self._read_real)
        self._scene = lru_cache(1)(self._read_scene)

    def order(self, key: Key) -> tuple[str, int, int]:
        """Sorting by this brings together the samples that share a reference, and then those that share a photo."""
        return key.defect, self._shape(key, 0, outline=False)[0], self._good(key)

    def plan(self, key: Key) -> Plan:
        good = self._good(key)
        move = self._job.augmentation.draw(self._rng(key, 0))
        scene = self._scene(good, move)
        targets: list[Target] = []
        for number in range(self._job.placement.per_image):
            reference, outline = self._shape(key, number)
            rng, taken = self._rng(key, 2, number), [target.spot for target in targets]
            if self._job.placement.shape == "masks":
                spot = self._as_drawn(key, number, move, scene)
            else:
                spot = self._search(outline or self._real(key.defect, reference)[0], key, reference, scene, taken, rng)
            if spot is None:
                raise NoRoomError(self._no_room(key, good, reference, scene))
            targets.append(Target(reference, spot, int(rng.integers(2**63))))
        first_use = not (self._job.seed or key.attempt) and key.number < max(
            len(self._usable), len(self._inputs.shapes)
        )
        return Plan(key, good, move, scene.photo, targets, self._job.placement.shape == "masks" and not first_use)

    def examples(self, count: int) -> Iterator[Plan]:
        """The first tries at the first samples, less those with no room, unless none has any."""
        keys = [Key(defect, number) for number in range(count) for defect in self._inputs.defects][:count]
        errors = []
        for key in keys:
            try:
                yield self.plan(key)
            except NoRoomError as error:
                errors.append(error)
        if len(errors) == len(keys):
            raise errors[0]

    def _rng(self, key: Key, *purpose: int) -> Generator:
        kind = zlib.crc32(key.defect.encode(errors="replace"))
        return np.random.default_rng(np.random.SeedSequence(self._job.seed, spawn_key=(kind, *key[1:], *purpose)))

    def _good(self, key: Key) -> int:
        return self._usable[(key.number + self._roams * max(0, key.attempt + 1 - _SAME_PHOTO)) % len(self._usable)]

    def _shape(self, key: Key, number: int, *, outline: bool = True) -> tuple[int, Outline | None]:
        """The reference that fits a target best, and the target's outline unless it is that reference's own."""
        count, shape = len(self._inputs.defects[key.defect]), self._job.placement.shape
        if count == 1 and not outline:
            return 0, None
        # Every reference comes up once in each round, in an order that does not keep step with the good photos.
        rounds, turn = divmod(key.number, count)
        chosen = int(self._rng(key._replace(number=rounds), 3, number).permutation(count)[turn])
        if shape in ("reference", "box"):
            return chosen, None
        if shape in ("perlin", "scratch"):
            like = self._real(key.defect, chosen)[0]
            made = (perlin_blob if shape == "perlin" else scratch)(like, self._rng(key, 1, number))
        else:
            made = Outline(self._drawn(key, number))
        return int((self._likenesses(key.defect) - made.likeness).norm(dim=1).argmin()), made

    def _drawn(self, key: Key, number: int) -> Tensor:
        """The user's masks are used in turn. Each round shifts them by one, so that all meet every good photo."""
        shapes, per_image = self._inputs.shapes, self._job.placement.per_image
        shift = key.number // math.lcm(len(shapes), len(self._usable)) if len(shapes) != len(self._usable) else 0
        return shapes[(key.number * per_image + number + shift) % len(shapes)].read()

    def _as_drawn(self, key: Key, number: int, move: Move, scene: _Scene) -> TargetMask | None:
        mask = move.mask(fit(self._drawn(key, number), scene.photo.size, "A target mask"))
        mask = mask if scene.allowed is None else mask & scene.allowed
        if not mask.any():
            return None
        outline = Outline(mask)
        return TargetMask(outline.mask, outline.box, outline, outline.pose)

    def _search(
        self, outline: Outline, key: Key, reference: int, scene: _Scene, taken: Sequence[TargetMask], rng: Generator
    ) -> TargetMask | None:
        placement, site = self._job.placement, self._real(key.defect, reference)[1]
        search_in = partial(Search, outline, boxed=self._job.boxed, variety=placement.size_variety, taken=taken)
        if scene.allowed is not None:
            return search_in(AllowedRegion.of_mask(scene.allowed)).run(rng) if scene.allowed.any() else None
        for ground in scene.grounds(site):
            search = search_in(ground.room)
            if placement.where == "same_place":
                search = replace(search, likeness=partial(site.unlikeness, ground), overhangs=site.overhangs)
            if spot := search.run(rng):
                return spot
        return None

    def _no_room(self, key: Key, good: int, reference: int, scene: _Scene) -> str:
        name, (height, width) = self._inputs.good[good].name, scene.photo.size
        if self._job.placement.shape == "masks":
            return f"{name}: The target mask lies outside the allowed region, or was moved off the photo."
        rows, columns = self._real(key.defect, reference)[0].mask.shape
        times = f" {self._job.placement.per_image} times" * (self._job.placement.per_image > 1)
        start = f"{name}: The defect ({columns} x {rows} px) does not fit{times}"
        if scene.allowed is not None:
            return f"{start} in the allowed region, even at half size. Paint a larger region."
        return (
            f"{start} on the part in this {width} x {height} photo, even at half size. "
            "Use photos taken at the same scale, and a mask that marks only the defect."
        )

    def _read_real(self, defect: str, number: int) -> tuple[Outline, Surroundings]:
        photo, mask = self._inputs.defects[defect][number].read()
        outline = Outline(mask)
        return outline, Surroundings(photo, mask, outline)

    def _read_likenesses(self, defect: str) -> Tensor:
        return torch.stack([Outline(real.read()[1]).likeness for real in self._inputs.defects[defect]])

    def _read_scene(self, number: int, move: Move) -> _Scene:
        good = self._inputs.good[number]
        photo = good.read()
        allowed = good.allowed_on(photo)
        return _Scene(move.photo(photo), None if allowed is None else move.mask(allowed))
