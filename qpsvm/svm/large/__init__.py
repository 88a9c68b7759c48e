"""Data that is beyond memory, and is read a chunk at a time."""
