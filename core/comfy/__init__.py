"""This package is the only code that imports ComfyUI's internals. Its helpers belong to no particular method."""
