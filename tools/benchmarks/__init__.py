"""Measurements, run with `python run.py bench NAME`."""
