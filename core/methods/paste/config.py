"""The paste method's settings."""

from ...compositing.cut_paste import JitterConfig
from ...settings import Settings, group


class PasteConfig(Settings):
    jitter: JitterConfig = group(JitterConfig(), prefix="variety_", title="Pasted defect", name="variety")
