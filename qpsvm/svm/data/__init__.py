"""Where the rows are, and how they are read."""
