"""The settings of a comparison."""

from ..data.manifest import MAX_SAMPLES
from ..evaluation.config import DetectorConfig
from ..settings import setting


class ComparisonConfig(DetectorConfig):
    recipes: str = setting(
        "",
        "The recipes to compare, with commas between, such as paste, o2mag:fast, driftremover. "
        "Empty takes paste and, with a model, every method's presets.",
    )
    count: int = setting(
        48, "The number of samples of each defect type that each recipe makes.", minimum=1, maximum=MAX_SAMPLES
    )
    minutes: float = setting(
        60.0,
        "The time after which the recipes that have finished are ranked. Another run goes on from there.",
        minimum=0.001,
        maximum=100_000.0,
        step=1.0,
    )
    ago_steps: int = setting(
        0, "AGO's steps, in the recipes that have it. 0 takes the preset's number.", minimum=0, maximum=100_000
    )
    token_steps: int = setting(
        0, "A token's steps, in the recipes that learn one. 0 takes the preset's number.", minimum=0, maximum=100_000
    )

    @property
    def step_counts(self) -> dict[str, int]:
        """The methods' step counts that are to differ from their presets'."""
        counts = {"ago_steps": self.ago_steps, "token_steps": self.token_steps}
        return {name: count for name, count in counts.items() if count}
