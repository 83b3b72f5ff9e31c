"""How much work the doctor does."""

from ..diffusion.schedule import MAX_STEPS, MIN_STEPS
from ..settings import Settings, setting


class DoctorConfig(Settings):
    steps: int = setting(
        50, "The number of DDIM steps, for inversion and for sampling.", minimum=MIN_STEPS, maximum=MAX_STEPS
    )
    ago_steps: int = setting(100, "The AGO steps before the sample defect is drawn.", minimum=0, maximum=10_000)
