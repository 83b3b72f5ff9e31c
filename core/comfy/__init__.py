"""The only code that imports ComfyUI's internals."""
