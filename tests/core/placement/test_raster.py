"""The quick forms of some operations on maps give what the libraries' own do."""

import math

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from flawsmith.core.placement import raster

seeds = st.integers(0, 1000)


def speckled(seed, share=0.4):
    rng = np.random.default_rng(seed)
    return rng.random(rng.integers(1, 30, 2)) < share


@given(seeds, st.sampled_from([1, 3, 5, 9, 21]))
def test_dilations(seed, side):
    mask = speckled(seed, 0.03)
    assert np.array_equal(raster.dilated(mask, side), ndimage.maximum_filter(mask, side))
    assert np.array_equal(raster.beside(mask), ndimage.binary_dilation(mask))


@given(seeds)
def test_holes_and_pieces(seed):
    region, starts = speckled(seed, 0.6), speckled(seed, 0.05)
    assert np.array_equal(raster.holes_filled(region), ndimage.binary_fill_holes(region))
    assert np.array_equal(raster.joined_to(starts, region), ndimage.binary_propagation(starts, mask=region))


@given(seeds, st.floats(0.5, 4))
def test_blur_and_quantiles(seed, sigma):
    values = np.random.default_rng(seed).random((2, 17, 23), np.float32)
    expected = ndimage.gaussian_filter(values, sigma, mode="nearest", radius=math.ceil(2.5 * sigma), axes=(1, 2))
    assert np.allclose(raster.blurred(torch.from_numpy(values), sigma), expected, atol=1e-5)
    shares = [0, sigma / 4, 1]
    assert np.allclose(raster.quantiles(values, shares), np.quantile(values, shares, axis=-1), atol=1e-6)
