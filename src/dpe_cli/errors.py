"""The user-facing exception, and messages that name a parameter in Python or as a flag."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Parameter:
    """A reference to a Python keyword inside a `Message`, optionally with a suggested value."""

    name: str
    value: str | float | bool | None = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"

    def format_flag(self) -> str:
        """Return the command-line spelling: `t_max=2` becomes `--t-max 2`."""
        flag = "--" + self.name.rstrip("_").replace("_", "-")
        return flag if self.value is None or self.value is True else f"{flag} {self.value}"


class Message(str):
    """An error or warning text whose `Parameter` parts can be rendered as command-line flags.

    The string value is the Python rendering. Text parts, such as file names, are never rewritten.

    >>> message = Message("pass ", Parameter("invert_mask", True))
    >>> message, format_with_flags(message)
    ('pass invert_mask=True', 'pass --invert-mask')
    """

    parts: tuple[str | Parameter, ...]

    def __new__(cls, *parts: str | Parameter) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message


class DpeError(ValueError):
    """Invalid input or options. The message is one line: the cause, then the remedy.

    The arguments are the parts of a `Message`. To add context and keep the parameter references,
    pass another error's `message` as one part.
    """

    def __init__(self, *parts: str | Parameter) -> None:
        self.message = Message(*parts)
        super().__init__(self.message)


def format_with_flags(text: str | Parameter) -> str:
    """Return `text` with each `Parameter` of a `Message` spelled as its command-line flag."""
    if isinstance(text, Parameter):
        return text.format_flag()
    return "".join(map(format_with_flags, text.parts)) if isinstance(text, Message) else text


def format_exception(error: BaseException) -> str:
    """Return the exception's type name and text on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())
