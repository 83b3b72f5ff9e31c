"""Trains the sandbox model from drawn surfaces and defects."""
