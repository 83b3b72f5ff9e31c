"""Compositing crops a window for the model, blends a defect into its photo, refines its label and checks it."""
