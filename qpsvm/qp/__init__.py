"""Quadratic programs, their solutions and their certificates. Knows no solver."""
