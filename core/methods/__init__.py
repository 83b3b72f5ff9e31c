"""The papers' mathematics on plain tensors; knows nothing of ComfyUI or files."""
