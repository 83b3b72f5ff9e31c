"""Whether a generated dataset helps a detector on real photos; knows nothing of diffusion."""
