"""Benchmarks of the general QP layer."""
