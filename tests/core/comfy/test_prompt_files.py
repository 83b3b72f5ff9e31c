import os

import pytest
import torch
from graph import Fill, execute
from safetensors.torch import save_file

from flawsmith.core.comfy.prompt import encode
from flawsmith.core.errors import InputError
from flawsmith.nodes import LoadPrompt, SavePrompt


def test_a_saved_prompt_comes_back_and_replaces_no_other(sandbox, host_folders):
    rust, dent = (encode(sandbox.clip, word) for word in ("rust", "a dent"))
    names = [execute(SavePrompt, positive=one, name="mine\\v1.5")[0] for one in (rust, dent, rust)]
    assert names == ["mine/v1.5.safetensors", "mine/v1.5_2.safetensors", "mine/v1.5.safetensors"]
    for name, ((context, extras),) in (("mine/v1.5", rust), (names[1], dent)):
        (([loaded, loaded_extras],),) = execute(LoadPrompt, name=name)
        assert torch.equal(loaded, context)
        assert torch.equal(loaded_extras["pooled_output"], extras["pooled_output"])


def test_a_name_loads_the_last_prompt_saved_under_it_and_the_list_has_that_first(sandbox, host_folders):
    for age, word in enumerate(("rust", "a dent")):
        (name,) = execute(SavePrompt, positive=encode(sandbox.clip, word), name="mine")
        os.utime(host_folders[1] / name, (age, age))
    save_file({"weight": torch.ones(2)}, host_folders[1] / "lora.safetensors")
    assert LoadPrompt.define_schema().inputs[0].options == ["mine_2.safetensors", "mine.safetensors"]
    for name, word in (("mine", "a dent"), ("mine.safetensors", "rust")):
        assert torch.equal(execute(LoadPrompt, name=name)[0][0][0], encode(sandbox.clip, word)[0][0])


def test_a_prompt_of_another_models_width_is_refused_in_words(sandbox, host_folders):
    save_file({"context": torch.ones(1, 77, 768)}, host_folders[1] / "wide.safetensors")
    with pytest.raises(InputError, match="only with the checkpoint that it was optimised on"):
        Fill(*sandbox).sample(positive=execute(LoadPrompt, name="wide")[0])


def test_other_files_and_places_are_refused(sandbox, host_folders):
    inputs, outputs = host_folders
    (outputs / "cut.safetensors").write_bytes(b"\x10\0\0")
    save_file({"weight": torch.ones(2)}, outputs / "lora.safetensors")
    (outputs / "link.safetensors").symlink_to(inputs / "elsewhere")
    for name, message in (("cut", "damaged"), ("lora", "not a prompt"), ("none", "There is no")):
        with pytest.raises(InputError, match=message):
            execute(LoadPrompt, name=name)
    for name in ("../input/x", str(inputs / "x"), "link", " "):
        with pytest.raises(InputError):
            execute(SavePrompt, positive=encode(sandbox.clip, "rust"), name=name)
    assert not any(inputs.iterdir())
