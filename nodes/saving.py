"""Save Dataset."""

from collections.abc import Iterator

from comfy_api.latest import io
from torch import Tensor

from ..core.comfy import directories
from ..core.compositing import tracing
from ..core.data.export import Export
from ..core.data.folders import DEFAULT_NAME
from ..core.data.photos import Photo
from ..core.data.saved_samples import Good, Sample, SavedSamples
from ..core.errors import InputError
from ..core.pipeline.job import DEFAULT_OBJECT, JobSettings
from . import origins, results, sockets, widgets
from .finishing import each_sample, sample_inputs


def _traced(images: Tensor, labels: Tensor, good_photos: Tensor) -> Iterator[Sample]:
    """Yield each image that has a label, with the good photo that it is known to come from."""
    good = list(good_photos.float().cpu())
    known = origins.of_good(good_photos)
    carried = origins.recorded(images)
    for turn, (image, label, nearest) in enumerate(each_sample(images, labels, good_photos)):
        if not label.any():
            continue
        if carried:
            numbers = [number for number, origin in enumerate(known) if origin == carried[turn]]
        else:
            others = {origin: photo for origin, photo in zip(known, good, strict=True) if origin != known[nearest]}
            numbers = [nearest] if tracing.is_plainly_one(image, label, [good[nearest], *others.values()]) else []
        if not numbers:
            raise InputError(
                f"Image {turn + 1} cannot be traced to one of the good photos, so it could land on the wrong side of "
                "the split. Connect the very photos that it was drawn on. Nothing was saved."
            )
        number = nearest if nearest in numbers else numbers[0]
        yield Sample(Photo.of(image), sockets.as_defect(label, f"Label {turn + 1}"), number)


class SaveDataset(io.ComfyNode):
    """It writes [any format](datasets.md#formats). Each run adds the samples, the type and the good photos that the
    folder lacks, so a graph can be run again with another seed or another defect. A discarded sample stays away.

    A sample goes to the side of its good photo, and so does a copy that Augment Photos or Place Defects moved. This
    pack's nodes mark each image with its good photo. Another pack's node drops that mark: the image must then plainly
    match one of `good_photos` outside its label, and a moved copy counts as a photo of its own.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithSaveDataset",
            display_name="Save Dataset",
            category="Flawsmith/Finishing",
            description="Adds samples and good photos to a dataset, with no good photo on both sides of its split.",
            inputs=[
                *sample_inputs(),
                widgets.defect_word("The class name."),
                widgets.dataset_folder("flawsmith/saved"),
                widgets.widget(Export(), "format", help="The dataset's layout. auto is the folder's own, or plain."),
                widgets.widget(
                    Export(), "validation", help="The share of the good photos that is kept out of training."
                ),
                widgets.object_word(),
            ],
            outputs=[io.String.Output(display_name="summary", tooltip="What was written.")],
            is_output_node=True,
        )

    @classmethod
    def validate_inputs(cls, folder: str | None, format: str | None) -> bool | str:
        """Refuse a folder before anything is sampled for it. A linked input arrives as None."""
        try:
            if folder is not None and format is not None:
                path = directories.subfolder(directories.output_folder(), folder)
                SavedSamples(path, Export().changed(format=format), DEFAULT_OBJECT)
        except InputError as error:
            return str(error)
        return True

    @classmethod
    def fingerprint_inputs(cls, **_: object) -> float:
        """Always run, since the folder may have been moved away."""
        return float("nan")

    @classmethod
    def execute(
        cls,
        *,
        images: Tensor,
        labels: Tensor,
        good_photos: Tensor,
        defect: str,
        folder: str,
        format: str,
        validation: float,
        object: str,
    ) -> io.NodeOutput:
        path = directories.subfolder(directories.output_folder(), folder)
        export = Export().changed(format=format, validation=validation)
        dataset = SavedSamples(path, export, JobSettings().changed(object=object).object)
        samples = list(_traced(images, labels, good_photos))
        if not samples:
            raise InputError("Every label is empty, so nothing was saved. Connect the labels of these images.")
        photos = [Photo.of(photo) for photo in good_photos.float().cpu()]
        summary = dataset.add(
            defect.strip() or DEFAULT_NAME, samples, list(map(Good, photos, origins.of_good(good_photos)))
        )
        if blank := len(images) - len(samples):
            summary += f" Left out {blank} with an empty label."
        return io.NodeOutput(summary, ui=results.shown(summary, dataset=path))
