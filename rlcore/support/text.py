"""Decodes the bytes of a user's text file, whose encoding is not known."""

from collections.abc import Sequence

import chardet

# A file of numbers has too few letters to tell one code page from another, so only Windows' usual one is offered.
_ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1252 latin-1".split()  # noqa: SIM905


def decode(content: bytes) -> str:
    """Return `content` decoded as UTF-8, UTF-16, UTF-32, Windows-1252 or Latin-1, whichever chardet detects.

    Raises UnicodeDecodeError if `content` is not text.
    """
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    return content.decode(found["encoding"] or "utf-8")  # chardet names none for text with many control characters


def in_words(names: Sequence[str]) -> str:
    """Join one or more names for a sentence, as in `a, b and c`."""
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
