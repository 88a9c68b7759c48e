"""Solver adapters behind one protocol. Knows no SVM."""
