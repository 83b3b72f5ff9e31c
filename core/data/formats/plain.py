"""Images and masks of the same names, at the photos' own depth. The manifest gives each one's split."""

from .layout import Entry, Layout


class Plain(Layout):
    keeps_depth = True

    def sample(self, defect: str, index: int, split: str) -> Entry:
        name = f"{self.stem(defect, index)}.png"
        return Entry(split, f"images/{name}", defect, f"masks/{name}")

    def good(self, stem: str, split: str) -> Entry:
        return Entry(split, f"images_good/{split}/{stem}.png")
