"""Measures whether a generated dataset helps a detector on real photos. Nothing here knows about diffusion."""
