"""Reads Pascal VOC's boxes, as LabelImg and Roboflow save them."""

from xml.etree.ElementTree import Element

from defusedxml.ElementTree import fromstring

from ...errors import InputError
from ..collection import VOC, Collection, OwnPhoto, numbered_classes
from ..labels import Label, supervision
from ..naming import fold, tidy
from .fitting import drawn_size, fitted
from .listing import Listing
from .named import Named
from .text import read_bytes


class VocReader:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        contents = {file: read_bytes(listing.root / file.path).replace(b"\0", b"") for file in listing.ending(".xml")}
        self._count = sum(b"<bndbox" in content for content in contents.values())
        self._files = [file for file, content in contents.items() if b"<annotation" in content or not content.strip()]

    def count(self) -> int:
        """The number of files that hold a box."""
        return self._count

    def read(self) -> Collection:
        listing = self._listing
        photos: dict[Named, OwnPhoto] = {}
        notes = []
        for file in self._files:
            with listing.problems.of(listing.root / file.path, "Pascal VOC"):
                root = fromstring(read_bytes(listing.root / file.path))
                photo = listing.namesake(file) or listing.named(root.findtext("filename") or "", file)
                if photo is None or (photo in photos and fold(photo.path.stem) != fold(file.path.stem)):
                    notes.append(f"Left out: {file.name} has no photo of its name.")
                elif photo in photos and fold(photos[photo].label_file).endswith(fold(file.path.name)):
                    raise InputError(
                        f"In {listing.root}, both {photos[photo].label_file} and {file.name} label one photo."
                    )
                else:
                    photos[photo] = listing.own_photo(photo, self._labels(root, file, photo), file)
        listed = listing.listed_classes()
        used = sorted({label.kind for photo in photos.values() for label in photo.given})
        names = list(dict.fromkeys([*(listed if set(listed) & set(used) else ()), *used]))
        in_order = sorted(photos.values(), key=lambda photo: photo.name)
        return Collection(VOC, "Pascal VOC", in_order, numbered_classes(names), notes)

    def _labels(self, root: Element, file: Named, photo: Named) -> list[Label]:
        supervision()
        from supervision.dataset.formats.pascal_voc import detections_from_xml_obj

        header = self._listing.header(photo)
        height, width = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("height", "width"))
        size = drawn_size((height, width) if height and width else None, header, file.name, photo.name)
        detections, names = detections_from_xml_obj(root, [], size[::-1])
        assert detections.class_id is not None
        labels = []
        for number, (left, top, right, bottom) in zip(detections.class_id, detections.xyxy.tolist(), strict=True):
            # VOC counts pixels from 1, but many tools start from 0, which would put a box's edge outside the photo.
            xyxy = round(max(left, 0), 3), round(max(top, 0), 3), round(right, 3), round(bottom, 3)
            labels.append(Label(tidy(names[number]), size, xyxy))
        return fitted(labels, header)
