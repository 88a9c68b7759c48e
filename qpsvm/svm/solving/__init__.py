"""Who solves a working set."""
