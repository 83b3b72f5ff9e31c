"""Loading a model, a photo and a mask, and the checks on a mask that arrives through a socket."""

import shutil

import folder_paths
import numpy as np
import pytest
import torch
from graph import execute
from hypothesis import given
from PIL import Image
from shapes import box, masks

from flawsmith import nodes
from flawsmith.core.comfy import downloads
from flawsmith.core.comfy.model import is_inpainting
from flawsmith.core.data import samples
from flawsmith.core.data.masks import read_mask
from flawsmith.core.data.painting import is_backdrop
from flawsmith.core.errors import InputError

SIZE = 384, 384
SPOT = box(SIZE, 250, 100, 40, 30)
BACKDROP = torch.cartesian_prod(*(torch.arange(384.0) - 192,) * 2).norm(dim=1).view(SIZE) > 170


@pytest.fixture
def save(host_folders):
    def save(source, transparent=None):
        with Image.open(source) as file:
            picture = file.convert("RGB")
        if transparent is not None:
            picture.putalpha(Image.fromarray(~transparent.numpy()))
        picture.save(host_folders[0] / "picture.png")
        return "picture.png [input]"

    return save


def test_the_loader_offers_both_named_models_and_no_pickle_or_path(tmp_path, monkeypatch):
    for name in ("mine.safetensors", "old.ckpt"):
        (tmp_path / name).write_text("")
    monkeypatch.setitem(
        folder_paths.folder_names_and_paths, "checkpoints", ([str(tmp_path)], {".safetensors", ".ckpt"})
    )
    monkeypatch.setattr(folder_paths, "filename_list_cache", {})
    assert nodes.LoadModel.define_schema().inputs[0].options == ["sd15", "sandbox", "mine.safetensors"]
    for name in ("old.ckpt", str(tmp_path / "mine.safetensors")):
        with pytest.raises(InputError, match="Choose one from the list"):
            execute(nodes.LoadModel, checkpoint=name)
    assert is_inpainting(execute(nodes.LoadModel, checkpoint="sandbox", inpainting=True)[0])


def test_sd15_is_downloaded_on_demand_and_a_failure_says_what_else_to_choose(tmp_path, monkeypatch):
    def offline(*wanted):
        raise OSError(f"cannot reach {wanted[0]}")

    monkeypatch.setitem(folder_paths.folder_names_and_paths, "checkpoints", ([str(tmp_path)], {".safetensors"}))
    monkeypatch.setattr(folder_paths, "filename_list_cache", {})
    monkeypatch.setattr(downloads, "hf_hub_download", offline)
    with pytest.raises(InputError, match=f"cannot reach {downloads.SD15_REPOSITORY}.*the checkpoint sandbox"):
        execute(nodes.LoadModel)


def test_paint_is_the_mask_on_a_photo_and_on_a_mask_file(save):
    photo, mask = execute(nodes.LoadPhotoAndMask, image=save(samples.DEFECT, SPOT), mask=torch.ones(1, *SIZE))
    assert torch.equal(photo, execute(nodes.SamplePhotos)[0])
    assert torch.equal(mask[0] > 0, SPOT)
    for source in (samples.DEFECT, samples.MASK):
        assert torch.equal(execute(nodes.LoadMask, image=save(source, SPOT))[0][0] > 0, SPOT)


def test_a_mask_file_serves_an_unpainted_photo_even_on_a_transparent_backdrop(save):
    (mask,) = execute(nodes.LoadMask, image=save(samples.MASK))
    assert torch.equal(mask[0] > 0, read_mask(samples.MASK))
    assert torch.equal(execute(nodes.LoadMask, image=save(samples.MASK, mask[0] == 0))[0], mask)
    for transparent in (None, BACKDROP):
        assert torch.equal(execute(nodes.LoadPhotoAndMask, image=save(samples.DEFECT, transparent), mask=mask)[1], mask)


@pytest.mark.parametrize("node", [nodes.LoadPhotoAndMask, nodes.LoadMask])
def test_neither_a_photo_nor_its_backdrop_is_taken_for_a_mask(save, node):
    with pytest.raises(InputError, match=r"is empty\. Paint|looks like a photo"):
        execute(node, image=save(samples.DEFECT))
    with pytest.raises(InputError, match="press Clear"):
        execute(node, image=save(samples.DEFECT, BACKDROP | SPOT))


def test_no_picture_is_read_from_outside_comfyuis_folders(host_folders):
    outside = shutil.copy(samples.MASK, host_folders[0].parent / "outside.png")
    for name in ("../outside.png", str(outside), "../outside.png [output]"):
        assert "outside" in nodes.LoadMask.validate_inputs(name)
        with pytest.raises(InputError, match="lies outside"):
            execute(nodes.LoadMask, image=name)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [("photo", "looks like a photo"), ("classes", "several"), ("inverted", "Invert it"), ("backdrop", "press Clear")],
)
def test_sockets_get_the_checks_that_files_get(sandbox, host_folders, wrong, message):
    photo, mask, good = execute(nodes.SamplePhotos)
    bad = {
        "photo": photo[..., 0],
        "classes": mask + 0.4 * SPOT,
        "inverted": 1 - mask,
        "backdrop": BACKDROP[None] + mask,
    }
    bad, real = bad[wrong].clamp(0, 1), {"defect_photo": photo, "defect_mask": mask}
    drawn = {"images": photo, "labels": bad, "good_photos": good}
    for node, inputs in [
        (nodes.SynthesizeDefects, real | {"good_photos": good, "method": "paste", "defect_mask": bad}),
        (nodes.SynthesizeDefects, real | {"good_photos": good, "method": "paste", "target_masks": bad}),
        (nodes.CutAndPaste, real | {"photo": good[:1], "target_mask": bad}),
        (nodes.FocusOnDefect, {"model": sandbox.model, "vae": sandbox.vae, "photo": photo, "mask": bad}),
        (nodes.LearnDefectToken, sandbox._asdict() | {"defect_photos": photo, "defect_masks": bad, "steps": 1}),
        (nodes.MaskToBox, {"mask": bad}),
        (nodes.CheckLabels, drawn),
        (nodes.SaveDataset, drawn),
    ]:
        with pytest.raises(InputError, match=message):
            execute(node, **inputs)


@given(masks(sides=(24, 64)))
def test_a_mask_that_keeps_off_the_edge_is_no_backdrop_and_its_inverse_is(mask):
    mask = torch.from_numpy(np.pad(mask.numpy(), 1))
    assert not is_backdrop(mask)
    assert is_backdrop(~mask)
