"""The nodes that load a model, a photo or a mask."""

from contextlib import suppress

from comfy_api.latest import io, ui
from torch import Tensor

from ..core.comfy import checkpoints, directories
from ..core.data import masks, painting
from ..core.data.photos import read_photo
from ..core.errors import InputError
from . import sockets


class LoadModel(io.ComfyNode):
    """`sd15` takes SD 1.5 from ComfyUI's checkpoint folders if it is there. Otherwise it [downloads
    it](installing.md#models) from Hugging Face, once, into the cache that the command line shares. `sandbox` is [a
    small model](sandbox.md) that needs no download and no GPU.

    A node that draws with `paste` does not ask for the model, so nothing is then loaded.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithLoadModel",
            display_name="Load Model",
            category="Flawsmith",
            description="Loads SD 1.5, any SD 1.5 or SDXL checkpoint, or the sandbox model.",
            inputs=[
                io.Combo.Input(
                    "checkpoint",
                    options=checkpoints.names(),
                    default=checkpoints.SD15,
                    tooltip="sd15 is downloaded if you lack it. sandbox runs on any CPU. The rest are your own files.",
                ),
                io.Boolean.Input(
                    "inpainting",
                    default=False,
                    tooltip="Take the inpainting form of sd15 or sandbox. DriftRemover wants it, and O2MAG cannot "
                    "use it.",
                ),
            ],
            outputs=[
                io.Model.Output(tooltip="The UNet."),
                io.Clip.Output(tooltip="Its text encoder."),
                io.Vae.Output(tooltip="Its VAE."),
            ],
        )

    @classmethod
    def execute(cls, checkpoint: str, inpainting: bool) -> io.NodeOutput:
        if checkpoint not in checkpoints.names():  # the command line also takes any path, but a workflow may not
            raise InputError(f"There is no checkpoint {checkpoint!r}. Choose one from the list.")
        loaded = checkpoints.load(checkpoint, inpainting=inpainting)
        caution = checkpoints.inpainting_caution(loaded) if inpainting else ""
        text = f"{checkpoints.description(checkpoint, loaded)} {caution}".strip()
        return io.NodeOutput(*loaded, ui=ui.PreviewText(text))


class _LoadsPicture(io.ComfyNode):
    """A node that shows a picture from ComfyUI's folders. The mask editor works on it if its widget is `image`."""

    @staticmethod
    def picture_input(tooltip: str) -> io.Input:
        return io.Combo.Input("image", options=directories.pictures(), upload=io.UploadType.image, tooltip=tooltip)

    @classmethod
    def validate_inputs(cls, image: str | None) -> bool | str:
        """This replaces the check against the list, which lacks the files that the mask editor saves."""
        try:
            return image is None or bool(directories.picture(image))
        except InputError as error:
            return str(error)

    @classmethod
    def fingerprint_inputs(cls, image: str | None, **_: object) -> float:
        with suppress(InputError):
            return directories.picture(image or "").stat().st_mtime
        return float("nan")


class LoadPhotoAndMask(_LoadsPicture):
    """Right-click the node, open the mask editor, and paint. For a mask that is a file of its own, connect Load Mask.
    Paint then takes that file's place.

    The editor shows a transparent backdrop as if it were paint, and the node refuses that. Press Clear before you
    paint on such a photo.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithLoadPhotoAndMask",
            display_name="Load Photo and Mask",
            category="Flawsmith/Preparing",
            description="Loads a photo, with the mask that you paint on it in the mask editor.",
            inputs=[
                cls.picture_input("The photo. Right-click it to paint."),
                io.Mask.Input("mask", optional=True, tooltip="From Load Mask. It is used if nothing is painted."),
            ],
            outputs=[
                io.Image.Output(display_name="photo", tooltip="The photo, without the paint."),
                io.Mask.Output(display_name="mask", tooltip="0 or 1, at the photo's size. It is never empty."),
            ],
        )

    @classmethod
    def execute(cls, image: str, mask: Tensor | None = None) -> io.NodeOutput:
        file = directories.picture(image)
        picture = read_photo(file)
        photo = sockets.image(picture)
        name = f"The mask on {file.name}"
        marked = painting.transparent(picture, name)
        if mask is not None and (marked is None or painting.is_backdrop(marked)):
            marked = sockets.one_mask(mask, name, photo[0])
        if marked is None:
            raise InputError(f"{name} is empty. Paint a mask in the mask editor, or connect Load Mask.")
        return io.NodeOutput(photo, sockets.mask(painting.require_no_backdrop(marked, name)))


class LoadMask(_LoadsPicture):
    """It reads a file as [a folder's masks](inputs.md) are read, and refuses a photo with nothing painted on it."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithLoadMask",
            display_name="Load Mask",
            category="Flawsmith/Preparing",
            description="Loads a white-on-black mask file, or what you paint over any picture in the mask editor.",
            inputs=[cls.picture_input("The mask's file. What you paint on it takes the place of what it shows.")],
            outputs=[io.Mask.Output(display_name="mask", tooltip="0 or 1. It is never empty.")],
        )

    @classmethod
    def execute(cls, image: str) -> io.NodeOutput:
        file = directories.picture(image)
        picture = read_photo(file)
        name = f"The mask {file.name}"
        marked = painting.transparent(picture, name)
        if marked is None or (painting.is_backdrop(marked) and painting.is_strokes(picture)):
            return io.NodeOutput(sockets.mask(masks.read_mask(file)))
        return io.NodeOutput(sockets.mask(painting.require_no_backdrop(marked, name)))
