"""O2MAG's equations, as functions on plain tensors that know nothing of ComfyUI."""
