"""Spreads a dataset's samples over Ray workers. Only this folder imports Ray, which is an optional extra.

The driver is the process that the user started. It alone reads the inputs, keeps the cache and writes the dataset.
"""
