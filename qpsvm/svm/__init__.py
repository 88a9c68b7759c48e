"""The maximum-margin problem. Names no external backend."""
