"""Outlines a defect by its difference from the surface round its box."""

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from .crop import Crop, Mask


def segment(crop: Crop) -> Mask:
    smooth = ndimage.gaussian_filter(crop.pixels, (1, 1, 0))
    surface = smooth[crop.surface] if crop.surface.any() else smooth.reshape(-1, 3)
    distance = np.linalg.norm(smooth[crop.box] - np.median(surface, axis=0), axis=2)
    return distance >= threshold_otsu(distance.ravel())
