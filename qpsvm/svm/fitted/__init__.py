"""The model, its separators and its file."""
