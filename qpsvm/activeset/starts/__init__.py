"""Cheap guesses for the pivot loop to finish."""
