"""The derivation of Click options from an `Options` dataclass."""

import math
from dataclasses import dataclass

import click
import pytest

from dpe_cli.cli.options import derive_options
from dpe_cli.options import Options, OptionSpec, declare_option


@dataclass(frozen=True)
class ExampleOptions(Options):
    lambda_: float = declare_option(0.0, OptionSpec(float, "A weight.", "X", bounds=(0, 2)))
    tile_count: int | None = declare_option(None, OptionSpec(int, "A count.", bounds=(1, math.inf)))
    scale: int = declare_option(2, OptionSpec(int, "A factor.", short_flag="-s", choices=(2, 3)))
    invert: bool = declare_option(False, OptionSpec(bool, "A flag."))
    clip: bool = declare_option(True, OptionSpec(bool, "A flag that is on by default."))


COMMAND = click.Command("example", params=derive_options(ExampleOptions))


def parse_options(arguments):
    return ExampleOptions(**COMMAND.make_context("example", arguments.split()).params)


def test_defaults_are_those_of_the_fields():
    assert parse_options("") == ExampleOptions()


def test_flags_set_typed_fields():
    options = parse_options("--lambda 1.5 --tile-count 7 -s 3 --invert --no-clip")
    assert options == ExampleOptions(1.5, 7, 3, invert=True, clip=False)


@pytest.mark.parametrize("arguments", ["--lambda 3", "--tile-count 0", "--tile-count 1.5", "-s 4"])
def test_invalid_value_is_a_usage_error(arguments):
    with pytest.raises(click.UsageError):
        parse_options(arguments)


def test_help_shows_metavars_defaults_and_bounds():
    text = " ".join(COMMAND.get_help(click.Context(COMMAND)).split())
    assert "--lambda X A weight. [default: 0.0; 0<=x<=2]" in text
    assert "A count. [x>=1]" in text
    assert "-s, --scale [2|3] A factor. [default: 2]" in text
