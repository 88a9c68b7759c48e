"""Solving a general QP with the pivot loop. docs/embedding.md outlines the method."""
