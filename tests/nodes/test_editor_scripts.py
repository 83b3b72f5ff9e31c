"""The scripts in web/, in ComfyUI's real front end. Unless a test says so, it never touches the server's disk."""

import shutil
import zipfile

import plates
import pytest
from playwright.sync_api import expect
from pycocotools.coco import COCO

from flawsmith.core.data.photos import read_photo

MARKUP = "<img src=x onerror=window.ran=1>"
LOADER, GENERATOR = (100, 200), (480, 130)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return plates.with_two_types(tmp_path_factory.mktemp("desktop") / "plates")


@pytest.fixture
def empty(editor):
    """The editor with an empty graph. A script's error fails the test."""
    errors = []
    editor.page.on("pageerror", errors.append)
    editor.clear()
    yield editor
    assert not errors


@pytest.fixture
def slow(request):
    if not request.config.getoption("--editor"):
        pytest.skip("needs --editor")


def generator(editor, loader, **values):
    node = editor.add("GenerateDataset", GENERATOR, **{"method": "paste", "count": 2} | values)
    editor.connect(loader, "defect_set", node, "defect_set")
    return node


def succeeded(editor, job):
    status = editor.server.result(job, seconds=240)["status"]
    assert status["status_str"] == "success", status["messages"][-1]


def names_in_gallery(editor):
    return [picture.get_attribute("alt") for picture in editor.page.locator(".flawsmith-sample img").all()]


def test_a_set_is_uploaded_generated_reviewed_evaluated_and_downloaded(empty, photos, tmp_path):
    editor, page = empty, empty.page
    loader = editor.add("LoadDefectSet", LOADER, references=1)
    node = generator(editor, loader, folder="journey", format="coco", count=7)
    editor.drop_on(loader, photos)
    editor.said("pit (1), stain (1)")
    assert editor.value(loader, "folder") == "plates"

    succeeded(editor, editor.run())
    editor.said("Made 14 samples")
    editor.show_foot_of(node)
    totals = page.locator(".flawsmith-totals")
    expect(totals).to_have_text(f"14 samples (pit 7, stain 7) in {editor.server.base / 'output' / 'journey'}")
    expect(page.get_by_alt_text("pit 0")).to_have_js_property("naturalWidth", 960)
    seen = names_in_gallery(editor)
    page.get_by_title("Next page").click()
    expect(page.get_by_alt_text("stain 6")).to_be_attached()
    assert seen + names_in_gallery(editor) == [f"{kind} {index}" for index in range(7) for kind in ("pit", "stain")]

    page.get_by_title("Discard pit 6 for good").dblclick()  # whose second click must not hit the next sample
    editor.said("Made 1 sample")
    expect(page.get_by_alt_text("pit 7")).to_be_attached()
    expect(totals).to_contain_text("14 samples (pit 7, stain 7)")
    page.get_by_label("Defect type").select_option("pit")
    expect(page.get_by_alt_text("pit 0")).to_be_attached()
    assert names_in_gallery(editor) == [f"pit {index}" for index in (0, 1, 2, 3, 4, 5, 7)]

    judge = editor.add("EvaluateDataset", (1000, 130), steps=4, size=64, looks=False, seeds=1, pretrained=False)
    editor.connect(node, "folder", judge, "folder")
    editor.connect(loader, "folder", judge, "real_folder")
    succeeded(editor, editor.run())
    editor.said("Made 0 samples")
    editor.show_foot_of(judge)
    editor.said("pixel AP")
    editor.wait_for_picture(judge)
    editor.show_foot_of(judge)
    assert "<html" in editor.download("Download report.html").read_text(encoding="utf-8")

    editor.show_foot_of(node)
    zipfile.ZipFile(editor.download("Download the dataset")).extractall(tmp_path)
    found = set()
    for split in ("train", "val"):
        coco = COCO(tmp_path / "journey" / "annotations" / f"instances_{split}.json")
        for label in coco.anns.values():
            image = tmp_path / "journey" / "images" / split / coco.imgs[label["image_id"]]["file_name"]
            assert coco.annToMask(label).shape == read_photo(image).size
            assert coco.annToMask(label).sum() == label["area"] > 0
            found.add(image.stem)
    made = {f"pit_{index:05}" for index in (0, 1, 2, 3, 4, 5, 7)} | {f"stain_{index:05}" for index in range(7)}
    assert {name for name in found if not name.startswith("real")} == made
    assert not list(tmp_path.rglob("pit_00006*"))


def test_the_buttons_upload_a_zip_a_folder_and_files_and_the_list_offers_them(empty, photos, tmp_path):
    editor = empty
    loader = editor.add("LoadDefectSet", LOADER)
    editor.choose_files(
        "Upload a zip archive or files as folder", shutil.make_archive(tmp_path / "zipped", "zip", photos)
    )
    editor.said("pit (4), stain (4)")
    editor.choose_files("Upload a zip archive or files as good_folder", sorted(photos.glob("good/*"))[:2])
    editor.said("Good photos: 2")
    editor.choose_files("Upload a folder as folder", photos / "pit")
    editor.said("defect (4)")
    assert [editor.value(loader, name) for name in ("folder", "good_folder")] == ["pit", "photos"]

    folders = editor.page.get_by_title("Pick good_folder")
    folders.hover()
    folders.select_option("zipped/good")
    editor.said("Good photos: 6")

    (tmp_path / "broken.zip").write_text("not an archive")
    editor.drop_on(loader, tmp_path / "broken.zip")
    editor.said("broken.zip is damaged")
    saved = editor.page.evaluate("app.graph.serialize().nodes[0].widgets_values")
    assert saved[:2] == ["pit", "zipped/good"]
    assert saved == list(editor.prompt()[str(loader)]["inputs"].values())


def test_a_users_words_stay_text_on_nodes_and_in_the_gallery(empty, photos, tmp_path):
    editor = empty
    loader = editor.add("LoadDefectSet", LOADER, defect=MARKUP)
    generator(editor, loader, folder="markup")
    editor.drop_on(loader, *photos.glob("pit/*"), photos / "good")
    editor.said(f"{MARKUP} (4)")
    succeeded(editor, editor.run())
    expect(editor.page.locator(".flawsmith-totals")).to_contain_text(f"({MARKUP} 2)")
    expect(editor.page.locator(".flawsmith-sample").first).to_contain_text(f"{MARKUP} 0")
    assert editor.page.locator(".flawsmith img").count() == 2
    assert editor.page.evaluate("window.ran") is None


def test_a_download_that_is_refused_says_why(slow, empty, photos):
    editor = empty
    loader = editor.add("LoadDefectSet", LOADER)
    node = generator(editor, loader, folder="no_good_photos", count=1)
    editor.drop_on(loader, photos / "stain")
    editor.said("defect (4)")
    succeeded(editor, editor.run())
    editor.said("Made 1 sample")
    editor.show_foot_of(node)
    editor.page.get_by_role("link", name="Download without real defects").click()
    editor.said("also shows real defects")


def test_any_nodes_text_is_drawn_and_save_dataset_has_a_gallery(empty):
    editor = empty
    model, sample = editor.add("LoadModel", (100, 180), checkpoint="sandbox"), editor.add("SamplePhotos", (100, 350))
    drawer = editor.add("SynthesizeDefects", (420, 130), count=1, steps=4, preset="fast", check_labels=False)
    saver = editor.add("SaveDataset", (800, 130), folder="saved")
    for name in ("model", "clip", "vae"):
        editor.connect(model, name.upper(), drawer, name)
    for name in ("defect_photo", "defect_mask", "good_photos"):
        editor.connect(sample, name, drawer, name)
    for name in ("images", "labels"):
        editor.connect(drawer, name, saver, name)
    editor.connect(sample, "good_photos", saver, "good_photos")
    succeeded(editor, editor.run())
    editor.said("Added 1")
    expect(editor.page.locator(".flawsmith-sample img")).to_have_js_property("naturalWidth", 960)
    editor.said("Loaded sandbox")


def test_the_gallery_fills_during_a_job_and_is_there_after_cancel_and_in_a_saved_workflow(slow, empty, photos):
    editor, page = empty, empty.page
    loader = editor.add("LoadDefectSet", LOADER, types="pit")
    node = generator(editor, loader, folder="long", count=1000)
    editor.drop_on(loader, photos)
    editor.said("pit (4)")
    job = editor.run()
    first = page.locator(".flawsmith-sample img").first
    expect(first).to_be_attached(timeout=60_000)
    editor.server.request("interrupt", {})
    assert editor.server.result(job, seconds=120)["status"]["status_str"] == "error"
    ((_, pits),) = editor.server.request("flawsmith/samples?folder=long")["totals"]
    expect(page.locator(".flawsmith-totals")).to_contain_text(f"(pit {pits})")

    editor.load(page.evaluate("app.graph.serialize()"))
    editor.show_foot_of(node)
    expect(first).to_have_js_property("naturalWidth", 960)
    with zipfile.ZipFile(editor.download("Download without real defects")) as archive:
        assert len(archive.read("long/manifest.jsonl").splitlines()) == pits


def test_upload_and_discard_work_with_nodes_2_0(slow, empty, photos):
    editor, page = empty, empty.page
    switch = "on => app.extensionManager.setting.set('Comfy.VueNodes.Enabled', on)"
    page.evaluate(switch, True)
    try:
        loader = editor.add("LoadDefectSet", LOADER)
        node = generator(editor, loader, folder="modern")
        editor.drop_on(loader, photos)
        editor.said("pit (4)")
        succeeded(editor, editor.run())
        editor.said("Made 4 samples")
        editor.show_foot_of(node)
        page.get_by_title("Discard pit 0 for good").click()
        editor.said("Made 1 sample")
    finally:
        page.evaluate(switch, False)


def test_the_widest_help_page_fits_its_panel(empty):
    help_page = empty.open_help(empty.add("GenerateDataset", (700, 250)))
    expect(help_page).to_contain_text("The number of samples of each defect type.")
    assert help_page.evaluate(OVERFLOW) <= 1


OVERFLOW = """page => Math.max(...[page, page.parentElement, ...page.querySelectorAll("*")].map(
    one => one.clientWidth ? one.scrollWidth - one.clientWidth : 0))"""
