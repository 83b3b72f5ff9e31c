"""Check Labels, Defect Strength and Contact Sheet, for samples that are in the graph."""

from collections.abc import Iterator
from functools import cache
from itertools import islice

import torch
from comfy_api.latest import io, ui
from torch import Tensor

from ..core.comfy.model import Vae
from ..core.comfy.sampling import through_vae
from ..core.compositing import check, tracing, verdict
from ..core.compositing.cut_paste import SourcePatch
from ..core.compositing.strength import Strength
from ..core.data import sheet
from ..core.data.folders import DEFAULT_NAME
from ..core.data.painting import require_no_backdrop
from ..core.data.photos import Photo, is_grey, rgb
from ..core.errors import InputError
from ..core.pipeline.tally import Tally
from . import origins, sockets, widgets


def sample_inputs() -> list[io.Input]:
    return [
        io.Image.Input("images", tooltip="Full-size results."),
        io.Mask.Input("labels", tooltip="One for each image, or one for all."),
        io.Image.Input("good_photos", tooltip="The photos that they were drawn on, in any order."),
    ]


def each_sample(images: Tensor, labels: Tensor, good_photos: Tensor) -> Iterator[tuple[Tensor, Tensor, int]]:
    """Yield each image with its label and the number of its good photo."""
    if images.shape[1:3] != good_photos.shape[1:3]:
        raise InputError(
            f"The images are {images.shape[2]} x {images.shape[1]}, but the good photos are {good_photos.shape[2]} x "
            f"{good_photos.shape[1]}. Connect full-size results, as from Paste Back, and the photos they were drawn on."
        )
    good = list(good_photos.float().cpu())
    masks = sockets.mask_each(labels, "labels", images, may_be_empty=True)
    for turn, (image, label) in enumerate(zip(images.float().cpu(), masks, strict=True)):
        yield image, require_no_backdrop(label, f"Label {turn + 1}"), tracing.origin(image, label, good, turn)


def _with_channels_of(good: Tensor, image: Tensor) -> Tensor:
    """Make a result grey if its good photo is, and give it that photo's transparency."""
    if is_grey(good) and not is_grey(image):
        image = rgb(image).mean(2, keepdim=True)
    return torch.cat([rgb(image), good[..., 3:]], dim=2)[..., : good.shape[2]]


def _reference_check(defect_photo: Tensor | None, defect_mask: Tensor | None) -> verdict.ReferenceCheck | None:
    if defect_photo is None and defect_mask is None:
        return None
    if defect_photo is None or defect_mask is None:
        raise InputError("The real defect needs both defect_photo and defect_mask. Connect both, or neither.")
    real = sockets.one_image(defect_photo, "defect_photo")
    mask = sockets.defect_mask(defect_mask, "defect_mask", real)
    photo = Photo.exact(real)
    return verdict.ReferenceCheck(photo, mask, SourcePatch(photo, mask).contrast)


class CheckLabels(io.ComfyNode):
    """It [checks](checking.md) results from any sampler. A change that spills over a label joins it, and one elsewhere
    is undone. Connect the real defect to keep only changes towards it, as Generate Dataset does.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithCheckLabels",
            display_name="Check Labels",
            category="Flawsmith/Finishing",
            description="Fits each label to what really changed, undoes all other changes, and drops any image that "
            "shows no defect.",
            inputs=[
                *sample_inputs(),
                io.Vae.Input(
                    "vae",
                    optional=True,
                    tooltip="Connect it if whole images went through it: its own error is no defect.",
                ),
                io.Image.Input(
                    "defect_photo", optional=True, tooltip="The real defect. Only changes towards it are then kept."
                ),
                io.Mask.Input("defect_mask", optional=True, tooltip="The defect on that photo."),
            ],
            outputs=[
                io.Image.Output(
                    display_name="images", tooltip="Those kept. Outside its label, each is its good photo."
                ),
                io.Mask.Output(display_name="labels", tooltip="1 where an image differs from its good photo."),
                io.String.Output(display_name="report", tooltip="Which check ran, and what it rejected."),
            ],
        )

    @classmethod
    def execute(
        cls,
        images: Tensor,
        labels: Tensor,
        good_photos: Tensor,
        vae: Vae | None = None,
        defect_photo: Tensor | None = None,
        defect_mask: Tensor | None = None,
    ) -> io.NodeOutput:
        reference = _reference_check(defect_photo, defect_mask)
        good = good_photos.float().cpu()
        untouched = cache(lambda number: None if vae is None else through_vae(vae, rgb(good[number])))
        kept = []
        good_numbers = []
        tally = Tally()
        for image, label, number in each_sample(images, labels, good):
            result = _with_channels_of(good[number], image)
            outcome = verdict.of_any_result(good[number], result, label, untouched(number), reference)
            if isinstance(outcome, str):
                tally.rejected[outcome] += 1
            else:
                kept.append(outcome)
                good_numbers.append(number)
        tally.count_resemblances((DEFAULT_NAME, one.resemblance) for one in kept if one.resemblance)
        kind = verdict.CheckKind.VISIBILITY if reference is None else verdict.CheckKind.REFERENCE
        report = f"Kept {len(kept)} of {len(images)}. {check.tally(tally.rejected)} {tally.findings(kind)}"
        if not kept:
            raise InputError(f"{report} Try another seed or mask, and check that these are the right good photos.")
        pixels = origins.drawn_on(torch.stack([one.pixels for one in kept]), good_photos, good_numbers)
        masks = torch.stack([one.label for one in kept])
        return io.NodeOutput(pixels, masks.float(), report, ui=ui.PreviewText(report))


class DefectStrength(io.ComfyNode):
    """It works on finished samples from any method, so a new strength needs no new sampling. The labels stay right."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        help = "Each defect's difference from its good photo is multiplied by this. Below 1 makes it fainter."
        return io.Schema(
            node_id="FlawsmithDefectStrength",
            display_name="Defect Strength",
            category="Flawsmith/Finishing",
            description="Makes drawn defects fainter or bolder.",
            inputs=[*sample_inputs(), widgets.widget(Strength(), "max_strength", name="strength", help=help)],
            outputs=[io.Image.Output(display_name="images", tooltip="They change only inside their labels.")],
        )

    @classmethod
    def execute(cls, images: Tensor, labels: Tensor, good_photos: Tensor, strength: float) -> io.NodeOutput:
        scaled = []
        for image, label, number in each_sample(images, labels, good_photos):
            good = good_photos[number].float().cpu()
            drawn = _with_channels_of(good, image)
            scaled.append(torch.where(label[..., None], good.lerp(drawn, strength).clamp(0, 1), drawn))
        return io.NodeOutput(origins.marked(torch.stack(scaled), origins.recorded(images)))


class ContactSheet(io.ComfyNode):
    """Generate Dataset writes the same sheet into its folder."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithContactSheet",
            display_name="Contact Sheet",
            category="Flawsmith/Finishing",
            description=f"The first {sheet.STRIPS} samples: reference, good photo and result, with labels outlined.",
            inputs=[
                *sample_inputs(),
                io.Image.Input("defect_photo", tooltip="The real defect."),
                io.Mask.Input("defect_mask", tooltip="Its mask."),
            ],
            outputs=[io.Image.Output(display_name="sheet", tooltip="The contact sheet.")],
            is_output_node=True,
        )

    @classmethod
    def execute(
        cls, images: Tensor, labels: Tensor, good_photos: Tensor, defect_photo: Tensor, defect_mask: Tensor
    ) -> io.NodeOutput:
        real = sockets.one_image(defect_photo, "defect_photo")
        reference = Photo.of(real), sockets.one_mask(defect_mask, "defect_mask", real)
        strips = [
            sheet.strip(reference, Photo.of(good_photos[number].float().cpu()), (Photo.of(image), label), str(index))
            for index, (image, label, number) in enumerate(
                islice(each_sample(images, labels, good_photos), sheet.STRIPS)
            )
        ]
        picture = sockets.image(sheet.contact_sheet(strips))
        return io.NodeOutput(picture, ui=ui.PreviewImage(picture))
