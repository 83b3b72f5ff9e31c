"""Says why a defect found no place, by the names of the user's own files, and what to do about it."""

from ..data.sets import GoodPhoto, MaskFile, RealDefect
from .outline import Outline


def not_in_place(mask: MaskFile, good: GoodPhoto) -> str:
    return (
        f"On {good.name}, the mask {mask.name} lies outside the allowed region or on a labelled defect, "
        "or was moved off the photo."
    )


def no_like_place(good: GoodPhoto, real: RealDefect) -> str:
    return (
        f"{good.name}: Nothing in this photo looks like the place where the defect of {real.name} lay. Use photos of "
        "the same kind of part at the same scale, paint an allowed region, or set where to anywhere_on_part."
    )


def no_room(source: str, outline: Outline, count: int, good: GoodPhoto, size: tuple[int, int]) -> str:
    """`source` names the file that the shape's size comes from, and `count` is how many defects were to fit."""
    rows, columns = outline.mask.shape
    start = f"The defect of {source} ({columns} x {rows} px) does not fit"
    if count > 1:
        start += f" {count} times"
    if good.allowed is not None:
        return f"{start} in the allowed region of {good.name}, even at half size. Paint a larger region."
    if good.labels:
        return f"{start} between the defects of {good.name}, even at half size. Give photos with more good surface."
    return (
        f"{start} in {good.name} ({size[1]} x {size[0]} px), even at half size. "
        "Use photos taken at the same scale, and a mask that marks only the defect."
    )
