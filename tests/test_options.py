import math
import pickle
from dataclasses import FrozenInstanceError, dataclass, replace
from fractions import Fraction

import numpy as np
import pytest

from dpe_cli.errors import DpeError, format_with_flags
from dpe_cli.options import Options, OptionSpec, declare_option


@dataclass(frozen=True)
class ExampleOptions(Options):
    max_gain: float = declare_option(1.0, OptionSpec(float, "The gain.", bounds=(0, 2)))
    count: int | None = declare_option(None, OptionSpec(int, "The count.", bounds=(1, math.inf)))
    mode: str = declare_option("a", OptionSpec(str, "The mode.", choices=("a", "b")))


@dataclass(frozen=True)
class DerivedOptions(ExampleOptions):
    invert: bool = declare_option(False, OptionSpec(bool, "Whether to invert."))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("max_gain", value) for value in (0, 2.0, np.float32(0.5), np.uint8(1), Fraction(1, 2))),
        *(("count", value) for value in (None, 1, np.int64(3), 10**30)),
        ("mode", "b"),
    ],
)
def test_valid_value_is_kept(name, value):
    assert getattr(ExampleOptions(**{name: value}), name) == value


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        *(
            ("max_gain", value, "a number from 0 to 2")
            for value in (-1e-9, 2.1, math.nan, math.inf, None, "1", [1], 1j, np.ones(2))
        ),
        *(("count", value, "an integer of at least 1") for value in (0, 1.5, 2.0, "2")),
        *(("mode", value, "one of a, b") for value in ("c", "", None, 0)),
    ],
)
def test_invalid_value_is_named_with_its_parameter_and_range(name, value, expected):
    with pytest.raises(DpeError) as caught:
        ExampleOptions(**{name: value})
    for text in (name, expected, repr(value)):
        assert text in str(caught.value)
    assert format_with_flags(caught.value.message).startswith(f"--{name.replace('_', '-')} ")


def test_subclass_inherits_specs_defaults_and_validation():
    specs = DerivedOptions.get_specs()
    assert list(specs) == ["max_gain", "count", "mode", "invert"]
    assert [getattr(DerivedOptions, name) for name in specs] == [1.0, None, "a", False]
    assert specs["max_gain"].bounds == (0, 2)
    with pytest.raises(DpeError, match="max_gain"):
        replace(DerivedOptions(), max_gain=3)


def test_options_are_frozen_and_picklable():
    options = DerivedOptions(count=2, invert=True)
    assert pickle.loads(pickle.dumps(options)) == options
    with pytest.raises(FrozenInstanceError):
        options.count = 3
