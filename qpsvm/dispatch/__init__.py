"""Choosing, running, polishing and judging a backend on a QP. Knows no SVM."""
