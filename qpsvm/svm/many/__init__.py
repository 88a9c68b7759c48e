"""Many SVMs on subsets of the same rows: pairs of classes, folds and values of C."""
