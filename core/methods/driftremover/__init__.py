"""DriftRemover."""
