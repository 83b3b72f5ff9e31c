"""Turns a sample into the bytes of its files. It needs no folder, so a worker on another machine can do it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from . import manifest
from .formats.layout import Files, Labels, Layout
from .labels import Label, labels_of
from .photos import Photo


class EncodedSample(NamedTuple):
    """A sample's files, by their paths in the dataset, and its line of the manifest."""

    files: Files
    line: bytes


class Background(NamedTuple):
    """What a sample takes from its good photo: the name for the manifest, the split, and the image's file type."""

    name: str
    split: str
    suffix: str


@dataclass(frozen=True)
class SampleEncoder:
    """`backgrounds` has one entry for each good photo."""

    layout: Layout
    backgrounds: Sequence[Background]

    def encode(
        self,
        defect: str,
        index: int,
        good: int,
        photo: Photo,
        masks: Labels,
        record: Mapping[str, Any],
        labels: Sequence[Label] | None = None,
    ) -> EncodedSample:
        """Encode sample `index` of the type `defect`, drawn on good photo number `good`. It may show other types too.

        `labels` has one for each of its defects. By default, each separate piece of a mask is one.
        """
        background = self.backgrounds[good]
        masks = {kind: mask for kind, mask in masks.items() if mask.numpy().any()}
        entry = self.layout.sample(defect, index, background.split, list(masks)).ending(background.suffix)
        entry = replace(entry, labels=labels_of(masks, generated=True) if labels is None else labels, size=photo.size)
        line = {"index": index, **entry.record(), "good": background.name, **record}
        return EncodedSample(self.layout.files(entry, photo, masks), manifest.encode(line))
