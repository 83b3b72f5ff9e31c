"""Reads photos with mask images or LabelMe files: it pairs each mask with its photo, and works out the types."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from torch import Tensor

from ...errors import InputError
from ..collection import MASKS, Collection, OwnPhoto, numbered_classes
from ..masks import EmptyMaskError, is_mask, read_mask
from ..naming import fold
from ..photos import JPEG_SUFFIXES, Photo, read_photo
from ..sets import RealDefect
from ..split import TRAIN
from .class_masks import classes_among, listed_names, read_with_class, value_name, values_in
from .labelme import Annotation
from .listing import Listing
from .named import Named


def read_with_mask(file: Path, mask: Path) -> tuple[Photo, Tensor]:
    """Read a photo, and its mask lined up with it."""
    photo = read_photo(file)
    return photo, read_mask(mask, photo)


def read_with_shapes(file: Path | None, annotation: Annotation, label: str | None) -> tuple[Photo, Tensor]:
    """Read a photo, and the mask of its LabelMe shapes with that label, or of all of them for None.

    With no `file`, the photo is the one embedded in the LabelMe file.
    """
    photo = annotation.embedded_photo() if file is None else read_photo(file)
    return photo, annotation.mask(photo, label)


class Inventory:
    """A folder's files, sorted into photos and marks. A mark is a mask image or a LabelMe file."""

    def __init__(self, listing: Listing, default: str) -> None:
        """`default` is the type of the defects that no folder or label names."""
        self._listing = listing
        self._default = default
        self._root = listing.root
        pictures = listing.pictures
        self._masks = {file for file in pictures if file.is_mask} | self._masks_named_like_photos(pictures)
        self.photos = [file for file in pictures if file not in self._masks]
        self._by_stem = defaultdict(list)
        for photo in self.photos:
            self._by_stem[photo.stem].append(photo)
        self._annotations = listing.labelme

    @cached_property
    def _marks(self) -> dict[Named | None, list[Named]]:
        """Each photo's marks. None stands for a photo that is not in the folder."""
        marks = defaultdict(list)
        for file in self._listing.files:
            if file in self._masks or file in self._annotations:
                marks[self._photo_of(file)].append(file)
        return dict(marks)

    def count(self) -> int:
        """The number of photos that have a mark."""
        return len(self._annotations) + len({mask.stem for mask in self._masks} & self._by_stem.keys())

    def _masks_named_like_photos(self, pictures: list[Named]) -> set[Named]:
        """Find the masks whose names differ from their photos' only in the extension, as x.png beside x.jpg."""
        by_name = defaultdict(list)
        for file in pictures:
            if not file.is_mask:
                by_name[file.path.parent, file.stem].append(file)
        masks: set[Named] = set()
        for namesakes in by_name.values():
            if len(namesakes) > 1:
                lossless = [file for file in namesakes if file.path.suffix.lower() not in JPEG_SUFFIXES]
                masks.update(file for file in lossless if is_mask(self._root / file.path))
        return masks

    def _photo_of(self, mark: Named) -> Named | None:
        """Return the photo that has the mark's name and defect type, and shares the most folders with it."""
        photos = self._by_stem.get(mark.stem, [])
        if not photos and mark in self._annotations:
            photos = self._by_stem.get(Named(Path(self._annotations[mark].photo_name)).stem, [])
        photos = [photo for photo in photos if not mark.groups or _same_names(photo.groups, mark.groups)]

        def nearness(photo: Named) -> tuple[bool, int, bool]:
            shared = len(set(photo.folders) & set(mark.folders))
            return photo.path.parent == mark.path.parent, shared, photo.good_folder is None

        photos.sort(key=nearness, reverse=True)
        if len(photos) > 1 and nearness(photos[0]) == nearness(photos[1]):
            raise InputError(
                f"In {self._root}, {mark.path} could mark {photos[0].path} or {photos[1].path}. Rename one."
            )
        return photos[0] if photos else None

    def read(self) -> Collection:
        self._refuse_photos_taken_for_masks()
        flawed = [photo for photo in self.photos if not self.is_unmarked(photo) and not self._is_filed_good(photo)]
        self._refuse_several_products(flawed)
        masks = {photo: self._marks[photo] for photo in flawed if not self._has_annotation(photo)}
        names = self._class_names(masks)
        photos = []
        for photo in [*flawed, None]:
            if photo in masks:
                photos.append(self._with_masks(photo, names))
                continue
            # A photo that has a LabelMe file takes its defects from that, and its mask images are ignored.
            for mark in self._marks.get(photo, ()):
                if mark in self._annotations and self._annotations[mark].shapes:
                    with self._listing.problems.of(self._root / mark.path, "LabelMe"):
                        photos.append(self._with_shapes(photo, mark))
        types = sorted({kind for photo in photos for kind in photo.types})
        good = self._good_photos(types)
        by_value = list(dict.fromkeys(names[value] for value in sorted(names)))
        classes = numbered_classes([*by_value, *(kind for kind in types if kind not in by_value)])
        title = "LabelMe" if not masks else "masks with a value for each class" if names else "masks"
        found = Collection(MASKS, title, [*photos, *good], classes, self._notes(good))
        # Types whose names differ only in case or Unicode form are one, under the spelling that sorts last.
        spelling = {fold(kind): kind for kind in types}
        return found.renamed({kind: spelling[fold(kind)] for kind in types})

    def _refuse_photos_taken_for_masks(self) -> None:
        """A defect may be called "label", which is also a name for a folder of masks."""
        masked = {mask.stem for mask in self._masks if mask.named_as_mask}
        masked -= {photo.stem for photo in self.photos if photo.good_folder is None}
        for mark in self._listing.pictures:
            if mark.mask_folder and not mark.named_as_mask and mark.stem in masked:
                raise InputError(
                    f"In {self._root}, the folder {mark.mask_folder!r} is taken to hold masks, but {mark.name} is a "
                    "photo. Rename the folder, or say which folders hold masks with --mask-folders."
                )

    def _refuse_several_products(self, flawed: Sequence[Named]) -> None:
        held_out = [photo for photo in flawed if photo.side not in (None, TRAIN) and not self._has_annotation(photo)]
        products = {photo.groups[: photo.type_depth - 1] for photo in held_out if photo.type_depth > 1}
        if len(products) > 1 and not self._listing.options.type_level:
            example = self._root.joinpath(*max(products))
            raise InputError(f"{self._root} holds the sets of several products. Give one, such as {example}.")

    def _folder_type(self, photo: Named) -> str:
        return photo.groups[photo.type_depth - 1] if photo.type_depth else self._default

    @cached_property
    def _values(self) -> dict[Named, list[int]]:
        return {mask: values_in(self._root / mask.path) for mask in self._masks}

    @cached_property
    def _classes(self) -> dict[Named, list[int]]:
        classes = classes_among(self._values.values())
        return {mask: [value for value in values if value in classes] for mask, values in self._values.items()}

    def _class_names(self, masks: Mapping[Named, Sequence[Named]]) -> dict[int, str]:
        """Name each value of the masks. There are no names if the folders alone tell the types apart."""
        by_folder: dict[str, set[int]] = defaultdict(set)
        for photo, marks in masks.items():
            by_folder[self._folder_type(photo)].update(value for mark in marks for value in self._classes[mark])
        values = sorted(set().union(*by_folder.values()))
        listed = listed_names(self._listing.listed_classes(), values) if values else {}
        if not listed and all(len(found) <= 1 for found in by_folder.values()):
            return {}
        return {value: listed.get(value, f"{self._default}_{value_name(value)}") for value in values}

    def _with_masks(self, photo: Named, names: Mapping[int, str]) -> OwnPhoto:
        own = self._listing.own_photo(photo)
        file = self._root / photo.path
        masks = defaultdict(list)
        for mark in self._marks[photo]:
            mask = self._root / mark.path
            values = self._classes[mark]
            readers = [(names.get(value), partial(read_with_class, file, mask, value)) for value in values]
            for kind, read in readers or [(None, partial(read_with_mask, file, mask))]:
                if not self._is_blank(mark):
                    real = RealDefect(photo.name, mark.name, read, read_photo=own.read)
                    masks[kind or self._folder_type(photo)].append(real)
        return replace(own, masks=dict(masks))

    def _with_shapes(self, photo: Named | None, mark: Named) -> OwnPhoto:
        annotation = self._annotations[mark]
        if photo is None:
            own = OwnPhoto(mark.name, None, annotation.embedded_photo, self._listing.side(mark))
        else:
            own = self._listing.own_photo(photo)
        if annotation.has_boxes:
            frame = own.read() if photo is None else self._listing.header(photo)
            return replace(own, given=annotation.labels(frame, self._default), label_file=mark.name)
        masks = {}
        for kind in annotation.types:
            read = partial(read_with_shapes, own.file, annotation, kind)
            masks[kind or self._default] = [RealDefect(own.name, mark.name, read, read_photo=own.read)]
        return replace(own, masks=masks)

    def _has_annotation(self, photo: Named) -> bool:
        return any(mark in self._annotations for mark in self._marks[photo])

    def _is_filed_good(self, photo: Named) -> bool:
        """A folder of marked photos below a good one, as in normal/crack, names a type."""
        if photo.good_folder is None:
            return False
        below = Named(photo.path.relative_to(photo.good_folder), photo.options)
        return not (below.groups and photo.path.parent in self._marked_folders)

    @cached_property
    def _marked_folders(self) -> set[Path]:
        return {photo.path.parent for photo in self.photos if not self.is_unmarked(photo)}

    def _good_photos(self, types: Sequence[str]) -> list[OwnPhoto]:
        """Return the photos that are filed as good, and those that a blank mark says are, outside any type's folder."""
        type_names = {fold(kind) for kind in types}
        good = []
        for photo in filter(self.is_unmarked, self.photos):
            groups = photo.groups
            if photo.good_folder:
                groups = Named(photo.path.relative_to(photo.good_folder), photo.options).groups
            if type_names & set(map(fold, groups)):
                continue
            filed_good = self._is_filed_good(photo) or photo.called_good
            if filed_good or (photo in self._marks and not groups):
                good.append(replace(self._listing.own_photo(photo), good_place=photo.good_place if filed_good else ""))
        return good

    def is_unmarked(self, photo: Named) -> bool:
        """Whether a photo has no marks, or only blank ones."""
        return all(self._is_blank(mark) for mark in self._marks.get(photo, ()))

    def _is_blank(self, mark: Named) -> bool:
        if mark in self._annotations:
            return not self._annotations[mark].shapes
        return mark in self._blank_masks

    @cached_property
    def _blank_masks(self) -> set[Named]:
        return {mask for mask in self._masks if not self._values[mask] and _is_empty(self._root / mask.path)}

    def _notes(self, good: Sequence[OwnPhoto]) -> list[str]:
        """Return a line for each file that was left out, saying why."""
        used = {photo.name for photo in good}
        unused = [photo for photo in self.photos if photo.name not in used]
        marked = [photo for photo in unused if not self.is_unmarked(photo)]
        blank = [mark for photo in unused if self.is_unmarked(photo) for mark in self._marks.get(photo, ())]
        reasons = (
            ([photo for photo in unused if photo not in self._marks], "has no mask, and is not filed as good"),
            (blank, "is empty, but its photo is not filed as good"),
            (list(filter(self._is_filed_good, marked)), "is filed as good, but has a mask"),
        )
        return [f"Left out: {file.name} {reason}." for files, reason in reasons for file in files] + self.strays()

    def strays(self) -> list[str]:
        """Return a line for each mask that has no photo."""
        masks = [mark for mark in self._marks.get(None, ()) if mark in self._masks]
        return [f"Left out: {mask.name} is a mask with no photo of its name." for mask in masks]


def _is_empty(mask: Path) -> bool:
    try:
        read_mask(mask)
    except InputError as error:
        return isinstance(error, EmptyMaskError)
    return False


def _same_names(first: Sequence[str], second: Sequence[str]) -> bool:
    return [fold(name) for name in first] == [fold(name) for name in second]
