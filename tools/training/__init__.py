"""Trains the sandbox model on procedurally drawn surfaces and defects."""
