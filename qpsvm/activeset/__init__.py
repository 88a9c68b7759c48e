"""The active-set solver. Knows no backend and no SVM."""
