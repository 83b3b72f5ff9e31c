"""Ranks ways of making samples, by what a detector gains from each on real photos that were held back."""
