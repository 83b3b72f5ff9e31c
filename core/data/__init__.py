"""Photos and masks in, datasets out; knows nothing of diffusion."""
