"""Turns the names of folders and classes into the words that go into prompts."""

import re
import unicodedata
from collections.abc import Iterable

EMBEDDING = "embedding:"
UNNAMED = "defect"

_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
_SEPARATOR = re.compile(r"[\s!-&(-@\[-`{-~]+")  # spaces, digits, and ASCII's punctuation but for the apostrophe
_CODE = re.compile(r"[b-df-hj-np-tv-xz]{2,4}")  # too short and too bare of vowels to be a word, as MT and NG are
_NAMES_NOTHING = re.compile(
    r"[a-z]|ko|nok|not|no|ok|good|bad|defect(s|ive)?|anomal(y|ies|ous)|abnormal|"
    r"class|type|label|category|cat|id|object|item|other|others|misc|unknown|combined"
)

# A folder can be called anything, so only a known noun is taken from its name.
_OBJECTS = (
    "apple, asphalt, ball screw, battery, bearing, bolt, bottle, bracket, brick, button, cable, candle, capsule, "
    "cardboard, carpet, cashew, casting, ceramic, chewing gum, circuit board, concrete, connector, cookie, egg, "
    "fabric, fryum, gasket, gear, glass, grid, hazelnut, insulator, leather, lens, macaroni, magnetic tile, marble, "
    "metal nut, metal plate, nut, pavement, pill, pipe, pipe fryum, road, screw, solar cell, solar panel, steel, "
    "textile, tile, tire, toothbrush, transistor, tube, tyre, valve, wafer, walnut, washer, weld, wire, wood, zipper"
)
_WORDS_OF = {name: name for name in _OBJECTS.split(", ")} | {"pcb": "circuit board", "chewinggum": "chewing gum"}


def _split(name: str) -> list[str]:
    spaced = _HUMP.sub(" ", unicodedata.normalize("NFKC", name))
    return _SEPARATOR.sub(" ", spaced).lower().split()


def defect_words(name: str) -> str:
    """Return a type's name as words: "scratch head" for scratch_head, "blowhole" for MT_Blowhole, "defect" for ko.

    DAE boosts each of these tokens, and a learned token starts from them, so no separator, number or code may stay.
    An embedding's name is left as it is, and so is an empty one, which the prompt refuses.
    """
    if EMBEDDING in name or not name.strip():
        return name
    words = [word for word in _split(name) if not _CODE.fullmatch(word)]
    return UNNAMED if all(map(_NAMES_NOTHING.fullmatch, words)) else " ".join(words)


def object_words(name: str) -> str:
    """Return the user's name for their part with spaces for underscores, as in metal_nut."""
    return name if EMBEDDING in name else " ".join(name.replace("_", " ").split()) or name


def object_in(folder_name: str, defects: Iterable[str] = ()) -> str | None:
    """Return the product that a folder's name mentions, if any. A defect type, such as "wire", is no product."""
    text = f" {' '.join(_split(folder_name))} "
    taken = set(map(defect_words, defects))
    found = [name for name in _WORDS_OF if name not in taken and (f" {name} " in text or f" {name}s " in text)]
    if not found:
        return None
    # The longest phrase wins and then the last, since a "glass bottle" is a bottle.
    return _WORDS_OF[max(found, key=lambda name: (name.count(" "), text.rfind(f" {name}")))]
