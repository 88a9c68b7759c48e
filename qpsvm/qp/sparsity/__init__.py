"""Compiled work on sparse matrices, where each call of SciPy would cost more than the work."""
