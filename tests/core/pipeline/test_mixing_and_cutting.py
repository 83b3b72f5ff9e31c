"""Several defects and types on one photo, and the same samples however a job is cut."""

from dataclasses import replace

import numpy as np
from jobs import paste_job, samples_of
from shapes import box, speckle

from flawsmith.core.data import manifest, memory
from flawsmith.core.data.checking import checked
from flawsmith.core.data.instances import instances
from flawsmith.core.data.photos import Photo
from flawsmith.core.data.writer import Export
from flawsmith.core.pipeline.dataset_job import DatasetJob, open_dataset
from flawsmith.core.pipeline.pipeline import Pipeline, SampleId

SIZE = 128, 128
MASK = box(SIZE, 50, 50, 14, 16)


def marked(change):
    return speckle(SIZE) + change * MASK[..., None]


def test_a_photo_holds_a_range_of_defects_each_labelled_with_its_own_type(tmp_path):
    job = paste_job(
        marked(-0.3), MASK, [speckle(SIZE, 1), speckle(SIZE, 2)], per_image=3, min_per_image=1, mix_types=True
    )
    both = {**job.inputs.defects, "glint": memory.real_defects([marked(0.3)], [MASK], Photo.of, first=2)}
    job = replace(job, inputs=checked(replace(job.inputs, defects=both)))
    made = samples_of(job, 6)
    assert {len(list(instances(sample.label))) for sample in made} == {1, 2, 3}
    assert {len(sample.labels) for sample in made} == {1, 2}
    for sample in made:
        assert sample.defect in sample.labels
        for kind, label in sample.labels.items():
            assert (sample.photo.pixels()[label].mean() > 0.5) == (kind == "glint")

    DatasetJob(open_dataset(tmp_path, job, Export(format="yolo", real_share=0)), job).generate(range(6))
    for line in manifest.lines(tmp_path):
        (sample,) = (one for one in made if (one.defect, one.index) == (line["defect"], line["index"]))
        text = (tmp_path / line["image"].replace("images/", "labels/")).with_suffix(".txt").read_text()
        assert {list(both)[int(row.split()[0])] for row in text.splitlines()} == sample.labels.keys()


def test_a_photo_with_no_room_stops_no_job_and_any_cut_makes_the_same_samples():
    job = paste_job(marked(-0.3), MASK, [speckle(SIZE, seed) for seed in range(1, 5)])
    regions = memory.mask_files([box(SIZE, 9, 9, 5, 5), *[box(SIZE, 9, 9, 100, 100)] * 3], "region")
    good = [replace(photo, allowed=region) for photo, region in zip(job.inputs.good, regions, strict=True)]
    job = replace(job, inputs=replace(job.inputs, good=good))
    whole = samples_of(job, 104)
    assert {sample.good for sample in whole} == {1, 2, 3}
    for sample in Pipeline(job).samples([SampleId("flaw", index) for index in range(0, 104, 4)]):
        assert np.array_equal(sample.photo.array, whole[sample.index].photo.array)


def test_a_share_that_starts_with_many_failures_goes_on(monkeypatch):
    """Every try on the first good photo is rejected, and the work is ordered by photo."""
    job = paste_job(marked(-0.3), MASK, [speckle(SIZE, 1), speckle(SIZE, 2)], allowed=box(SIZE, 9, 9, 100, 100))
    pipeline, first = Pipeline(job), job.inputs.good[0].read().array
    draw = pipeline.generator.draw

    def failing(requests):
        (request,), (output,) = requests, draw(requests)
        is_first = np.array_equal(request.photo.array, first)
        return [output._replace(pixels=request.photo.pixels(output.box)) if is_first else output]

    monkeypatch.setattr(pipeline.generator, "draw", failing)
    assert [sample.good for sample in pipeline.samples([SampleId("flaw", 2 * n) for n in range(26)])] == [1] * 26
