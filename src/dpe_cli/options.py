"""Option declarations, from which defaults, validation and command-line options all derive."""

__lazy_modules__ = ["numpy.typing"]

import math
import os
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from numpy.typing import ArrayLike

from dpe_cli.errors import DpeError, Parameter

type ArraySource = ArrayLike | str | os.PathLike[str]
"""The type of an option that takes an array or the path of a file."""

_METADATA_KEY = "dpe_option"


@dataclass(frozen=True)
class OptionSpec:
    """The description of one option. Its name and default are those of its dataclass field.

    Attributes:
        value_type: The type that the command line parses. `bool` declares a flag.
        help: The text in `--help`.
        metavar: The placeholder for the value in `--help`.
        short_flag: An additional flag, such as `-k`.
        choices: The valid values, if there are only a few.
        bounds: The inclusive minimum and maximum of a number.
        is_sidecar: Whether the command line also accepts a directory that has one file for each
            input, matched by stem.
    """

    value_type: type[bool | int | float | str]
    help: str
    metavar: str | None = None
    short_flag: str | None = None
    choices: Sequence[int | str] = ()
    bounds: tuple[float, float] | None = None
    is_sidecar: bool = False

    def parse_value(self, name: str, value: Any) -> Any:
        """Return `value`, with a NumPy or torch scalar converted to a Python number.

        Raises:
            DpeError: It is outside `choices` or `bounds`. The message names the option `name`.
        """
        if not (self.choices or self.bounds):
            return value
        if getattr(value, "ndim", None) == 0:
            value = value.item()
        if self.choices and not (isinstance(value, Real | str) and value in self.choices):
            expected = f"one of {', '.join(map(str, self.choices))}"
        elif self.bounds and not self._is_within(value, *self.bounds):
            minimum, maximum = self.bounds
            expected = "an integer " if self.value_type is int else "a number "
            if maximum < math.inf:
                expected += f"from {minimum:g} to {maximum:g}"
            else:
                expected += f"of at least {minimum:g}"
        else:
            return value
        raise DpeError(Parameter(name), f" must be {expected}, got {reprlib.repr(value)}")

    def _is_within(self, value: Any, minimum: float, maximum: float) -> bool:
        number_type = Integral if self.value_type is int else Real
        return isinstance(value, number_type) and minimum <= float(value) <= maximum


def declare_option[T](default: T, spec: OptionSpec) -> T:
    """Return the dataclass field of an `Options` subclass that `spec` describes."""
    return field(default=default, metadata={_METADATA_KEY: spec})


@dataclass(frozen=True)
class Options:
    """The base of frozen dataclasses whose fields are all made by `declare_option`.

    Construction validates each value. None is valid where it is the default.

    >>> @dataclass(frozen=True)
    ... class GainOptions(Options):
    ...     gain: float = declare_option(1.0, OptionSpec(float, "The gain.", bounds=(0, 2)))
    >>> GainOptions(gain=3)
    Traceback (most recent call last):
    dpe_cli.errors.DpeError: gain must be a number from 0 to 2, got 3
    """

    def __post_init__(self) -> None:
        for name, spec in self.get_specs().items():
            value = getattr(self, name)
            if value is not None or getattr(type(self), name) is not None:
                object.__setattr__(self, name, spec.parse_value(name, value))

    @classmethod
    def get_specs(cls) -> dict[str, OptionSpec]:
        """Return the specs by field name. Each default is the class attribute of that name."""
        return {each.name: each.metadata[_METADATA_KEY] for each in fields(cls)}
