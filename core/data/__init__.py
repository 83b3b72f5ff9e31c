"""Reads photos and masks, and writes datasets. Nothing here knows about diffusion."""
