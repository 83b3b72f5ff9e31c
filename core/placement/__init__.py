"""Placement decides where on a good photo a new defect goes, and what shape it has. It needs no model."""
