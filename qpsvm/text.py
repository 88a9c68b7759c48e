"""Showing users' text as text."""


def printable(text: str, kept: str = "") -> str:
    """With each character that a terminal could act on spelled out, unless it is `kept`."""
    return "".join(c if c.isprintable() or c in kept else repr(c)[1:-1] for c in text)
