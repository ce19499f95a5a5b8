"""Escaping of user-supplied text for terminals and plots."""

import unicodedata


def escape_control_characters(text: str) -> str:
    r"""Replace control characters, surrogates and line separators with their escape sequences.

    >>> print(escape_control_characters("a\x1b[2J.png"))
    a\x1b[2J.png
    """
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") else char
        for char in text
    )
