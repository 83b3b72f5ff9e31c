"""Keeps the keys and values that a reference's branch injects, so that the branch runs once for many samples."""

from collections.abc import Callable, Hashable

import torch

from ...comfy.model import Layer
from .equations.attention import Projections

Recording = dict[Layer, Projections]
"""What a side branch injects at one step. The positive prompt's rows come first, and then any negative prompt's."""


class Recordings:
    """One reference's recordings for every step. All are in main memory, and those that fit are on the device too."""

    def __init__(self) -> None:
        self._stored: dict[Hashable, Recording] = {}
        self._on_device: dict[Hashable, Recording] = {}
        self._allowed = 0.0
        self.device_bytes = 0

    @property
    def nbytes(self) -> int:
        return sum(map(_nbytes, self._stored.values()))

    def allow(self, nbytes: float) -> None:
        """Set how much of the device's memory these recordings may take."""
        self._allowed = nbytes
        while self.device_bytes > nbytes:
            self.device_bytes -= _nbytes(self._on_device.popitem()[1])

    def get(self, step: Hashable, device: torch.device, record: Callable[[], Recording]) -> Recording:
        """Return a step's recording on the device. `record` makes it if it is new."""
        if step in self._on_device:
            return self._on_device[step]
        if step in self._stored:
            recording = _moved(self._stored[step], device)
        else:
            recording = record()
            self._stored[step] = _moved(recording, torch.device("cpu"))
        if self.device_bytes + _nbytes(recording) <= self._allowed:
            self._on_device[step] = recording
            self.device_bytes += _nbytes(recording)
        return recording


def _nbytes(recording: Recording) -> int:
    return sum(projections.nbytes for projections in recording.values())


def _moved(recording: Recording, device: torch.device) -> Recording:
    return {layer: projections.to(device) for layer, projections in recording.items()}
