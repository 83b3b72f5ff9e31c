"""The settings of the detectors that `evaluate` and `compare` train."""

from ..settings import MAX_SEED, Settings, setting


class DetectorConfig(Settings):
    steps: int = setting(
        0,
        "The number of steps for which each detector is trained. 0 takes 250 with the pretrained encoder, or 500.",
        minimum=0,
        maximum=100_000,
    )
    size: int = setting(
        256,
        "Larger photos are scaled down until their longer side has this many pixels. Raise it for tiny defects.",
        minimum=32,
        maximum=2048,
    )
    seed: int = setting(0, "Chooses the detectors' first weights and their batches.", minimum=0, maximum=MAX_SEED)
    seeds: int = setting(
        3, "How many detectors are trained on each set of images. A verdict needs two or more.", minimum=1, maximum=20
    )
    pretrained: bool = setting(
        True,
        "Give the detector a pretrained ResNet-18 encoder, which is a download of 47 MB. "
        "Off, or where that fails, a small network is trained from scratch.",
    )


class EvaluationConfig(DetectorConfig):
    perceptual: bool = setting(
        True, "Also measure type accuracy, KID and diversity, with the same pretrained ResNet-18.", name="looks"
    )
