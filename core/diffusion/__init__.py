"""Diffusion arithmetic that several methods share. It works on plain tensors, and knows nothing of ComfyUI."""
