"""Deciding, without a model, what a sample is to be: its good photo, its references and its target masks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from numpy.random import Generator
from torch import Tensor

from ..data.augment import Augmentation, Move
from ..data.instances import GAP
from ..data.labels import Label
from ..data.masks import fit
from ..data.photos import Box, Photo
from ..data.sets import DefectSet, GoodPhoto
from ..data.split import TRAIN
from ..errors import InputError
from . import explaining
from .choices import DRAWN_SHAPES, TRIES_ON_FIRST_PHOTO, Choices, Stream
from .config import Placement
from .groups import TEAM_SIZE, Framing, Groups
from .outline import Outline
from .plans import Plan, Target, Try
from .raster import grown
from .search import Failure, Search, TargetMask
from .surroundings import Surroundings

_LEADS_TRIES = 3  # if none of these finds a place, a group has no window and its samples are placed freely
_KEPT_SITES = 1024


class NoRoomError(InputError):
    """A defect found no place. `skipped` numbers the good photos that were tried, and others may still have one."""

    def __init__(self, message: str, skipped: Sequence[int]) -> None:
        super().__init__(message)
        self.skipped = skipped


class _MovedPhoto(NamedTuple):
    """A good photo with its allowed region and its labels, after their move."""

    good: GoodPhoto
    photo: Photo
    allowed: Tensor | None
    labels: Sequence[Label]


class _Site(NamedTuple):
    """Where a group's lead went: its good photo, its reference, and its box, round which the group's window lies."""

    good: int
    reference: int
    anchor: Box


class _Confinement(NamedTuple):
    """What a follower's first defect keeps to: a line-up of references, and the `room` in the window round `anchor`."""

    team: Sequence[int] = ()
    anchor: Box | None = None
    room: Box | None = None


_FREE = _Confinement()


class Planner:
    """Makes plans. A plan depends only on these arguments and its own key, and not on the order of the work.

    `inputs` must have been `separated`.
    Samples share out the good photos evenly, or only the `usable` ones, which maps their numbers to their splits.
    With `in_turn`, and with masks that stay in place, they take the photos in their given order.
    With `boxed`, each target mask is the box round its shape.
    With `balancing`, a type is drawn first on those photos that add the fewest labels of other types.
    With a `framing`, samples share windows, as `groups.py` describes.
    """

    def __init__(
        self,
        inputs: DefectSet,
        placement: Placement | None = None,
        augmentation: Augmentation | None = None,
        *,
        seed: int = 0,
        boxed: bool = False,
        usable: Mapping[int, str] | None = None,
        in_turn: bool = False,
        balancing: bool = False,
        framing: Framing | None = None,
    ) -> None:
        self._inputs = inputs
        self._placement = placement or Placement()
        self._placement.require(len(inputs.shapes))
        self._augmentation = augmentation or Augmentation()
        self._boxed = boxed or self._placement.shape == "box"
        splits = usable or dict.fromkeys(range(len(inputs.good)), TRAIN)
        self._choices = Choices(
            inputs, self._placement, splits, framing, seed=seed, in_turn=in_turn, balancing=balancing
        )
        self.groups = self._choices.groups
        self.types = self._choices.types
        self._moved_photo = lru_cache(1)(self._read_moved_photo)
        self._site = lru_cache(_KEPT_SITES)(self._find_site)

    def plan(self, key: Try) -> Plan:
        """Plan a try in its group's window if it has one, or else on its good photo, or else on another."""
        if self.groups and self.follows(key) and (site := self._site(self.groups.lead(key))):
            team = self.groups.line_up(key, site.reference)
            return self._in_window(key, self.groups, site, team) or self._anywhere(key, _Confinement(team))
        return self._anywhere(key, _FREE)

    def examples(self, count: int) -> Iterator[Plan]:
        """The first tries at the first samples. Those with no room are left out, unless none has any."""
        keys = [Try(defect, number) for number in range(count) for defect in self._inputs.defects][:count]
        errors = []
        for key in keys:
            try:
                yield self.plan(key)
            except NoRoomError as error:
                errors.append(error)
        if len(errors) == len(keys):
            raise errors[0]

    def follows(self, key: Try) -> bool:
        """Whether a try keeps to another sample's window. A sample that keeps failing there moves on."""
        return bool(self.groups and self.groups.seat(key)) and key.attempt < TRIES_ON_FIRST_PHOTO

    def good_photo(self, key: Try) -> int:
        """The good photo that a try, or its lead, looks at first."""
        return self._choices.good_photo(self.groups.lead(key) if self.groups and self.follows(key) else key)

    def first_reference(self, key: Try) -> int:
        """The number of the real defect that a try draws first if it finds room. It costs far less than the plan."""
        if len(self._inputs.defects[key.defect]) == 1:
            return 0
        team: Sequence[int] = ()
        if self.groups and self.follows(key):
            team = self.groups.line_up(key, self.first_reference(self.groups.lead(key)))
        reference, _ = self._choices.shape(key, key.defect, 0, team)
        return reference

    def _anywhere(self, key: Try, confinement: _Confinement) -> Plan:
        move = self._augmentation.draw(self._choices.rng(key, Stream.MOVE))
        skipped: list[int] = []
        explanations = []
        for good in self._choices.good_photos(key, self.good_photo(key)):
            moved = self._moved_photo(good, move)
            if self._placement.stays_in_place:
                targets = self._targets_in_place(key, move, moved)
            else:
                targets = self._targets(key, moved, confinement)
            if not isinstance(targets, str):
                return Plan(key, good, move, moved.photo, targets, self._choices.is_repeat(key), skipped, moved.labels)
            skipped.append(good)
            explanations.append(targets)
        raise NoRoomError(explanations[0], skipped)

    def _find_site(self, lead: Try) -> _Site | None:
        for attempt in range(_LEADS_TRIES):
            with suppress(NoRoomError):
                plan = self.plan(lead._replace(attempt=attempt))
                return _Site(plan.good, plan.targets[0].reference, plan.targets[0].mask.box)
        return None

    def _in_window(self, key: Try, groups: Groups, site: _Site, team: Sequence[int]) -> Plan | None:
        """Look for a follower's place with each reference of its team in turn, and more than once in a small team."""
        moved = self._moved_photo(site.good, Move())
        room = groups.framing.room(key.defect, site.reference, site.anchor, moved.photo.size)
        for look in range(TEAM_SIZE):
            first = look % len(team)
            targets = self._targets(key, moved, _Confinement([*team[first:], *team[:first]], site.anchor, room), look)
            if not isinstance(targets, str):
                return Plan(key, site.good, Move(), moved.photo, targets, False, [], moved.labels)
        return None

    def _targets(self, key: Try, moved: _MovedPhoto, confinement: _Confinement, look: int = 0) -> list[Target] | str:
        """Place a try's defects on one photo, or say why that failed. Each further `look` has other random numbers."""
        targets: list[Target] = []
        for position, defect in enumerate(self.types(key)):
            team, anchor, room = _FREE if position else confinement
            reference, outline = self._choices.shape(key, defect, position, team)
            rng = self._choices.rng(key, Stream.PLACE, position + look * self._placement.per_image)
            taken = [target.mask for target in targets]
            surroundings = self._choices.surroundings(defect, reference)
            mask = self._search(surroundings, outline, moved, taken, room, rng)
            if isinstance(mask, Failure):
                if 0 < self._placement.min_per_image <= len(targets):
                    break  # the photo is full, and holds enough
                # Running out of places is the likeliest reason why a further defect finds none.
                if mask is Failure.NO_PLACE and not targets:
                    return explaining.no_like_place(moved.good, self._inputs.defects[defect][reference])
                return self._no_room(key, position, defect, reference, outline or surroundings.outline, moved)
            targets.append(Target(defect, reference, mask, int(rng.integers(2**63)), anchor))
        return targets

    def _targets_in_place(self, key: Try, move: Move, moved: _MovedPhoto) -> list[Target] | str:
        """Give a defect to each spot of the user's mask that this photo has room for, or say why none has any."""
        targets: list[Target] = []
        types = self.types(key)
        for position in range(len(types)):
            if mask := self._in_place(key, position, move, moved):
                defect = types[len(targets)]
                reference, _ = self._choices.shape(key, defect, position)
                seed = int(self._choices.rng(key, Stream.PLACE, position).integers(2**63))
                targets.append(Target(defect, reference, mask, seed))
        return targets or explaining.not_in_place(self._choices.users.mask(key.number), moved.good)

    def _in_place(self, key: Try, position: int, move: Move, moved: _MovedPhoto) -> TargetMask | None:
        name = f"For {moved.good.name}, the mask {self._choices.users.mask(key.number).name}"
        mask = move.mask(fit(self._choices.users.spot(key.number, position), moved.photo.size, name))
        if moved.allowed is not None:
            mask = mask & moved.allowed
        if any(mask[grown(label.box, GAP, mask.shape)].any() for label in moved.labels):
            return None
        return TargetMask.in_place(mask) if mask.any() else None

    def _search(
        self,
        surroundings: Surroundings,
        outline: Outline | None,
        moved: _MovedPhoto,
        taken: Sequence[TargetMask],
        room: Box | None,
        rng: Generator,
    ) -> TargetMask | Failure:
        outline = outline or surroundings.outline
        # A drawn shape has no direction of its own, so it takes the real defect's.
        upright = (surroundings.outline if self._placement.shape in DRAWN_SHAPES else outline).pose.angle
        labelled = [label.box for label in moved.labels]
        search = Search(
            surroundings, outline, upright, moved.photo, self._placement, self._boxed, taken, labelled, room
        )
        return search.by_surroundings(rng) if moved.allowed is None else search.in_region(moved.allowed, rng)

    def _no_room(
        self, key: Try, position: int, defect: str, reference: int, outline: Outline, moved: _MovedPhoto
    ) -> str:
        source = (
            self._choices.users.mask(key.number, position)
            if self._inputs.shapes
            else self._inputs.defects[defect][reference]
        )
        return explaining.no_room(source.name, outline, len(self.types(key)), moved.good, moved.photo.size)

    def _read_moved_photo(self, number: int, move: Move) -> _MovedPhoto:
        good = self._inputs.good[number]
        photo = good.read()
        allowed = good.allowed_on(photo)
        labels = good.labels if move == Move() else [one for label in good.labels for one in label.moved(move.label)]
        return _MovedPhoto(good, move.photo(photo), None if allowed is None else move.mask(allowed), labels)
