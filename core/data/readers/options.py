"""The options with which a user overrides what the readers would guess."""

from typing import Literal

from ...settings import Settings, setting


class ReadingOptions(Settings):
    """How a folder is read. Each is guessed if it is left alone."""

    layout: Literal["auto", "masks", "yolo", "coco", "voc"] = setting(
        "auto", "The format of the labels, if the folder holds several. masks includes LabelMe files."
    )
    classes: str = setting(
        "", "Names for the classes, with commas between: all of them in order, or some as 2=dent or old=new."
    )
    good_folders: str = setting("", "The names of the folders that hold good photos, with commas between, or none.")
    mask_folders: str = setting("", "The names of the folders that hold masks, with commas between, or none.")
    held_out_folders: str = setting(
        "", "The names of the folders that are not for training, with commas between, or none."
    )
    type_level: int = setting(
        0,
        "Which of a photo's folders names its type: 1 is the outermost, not counting those such as train and images. "
        "0 guesses.",
        minimum=0,
        maximum=16,
    )
