"""Makes text from a user's file safe to print."""


def printable(text: str) -> str:
    """Replace control characters and undecodable bytes with backslash escapes, so that they are shown as text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
