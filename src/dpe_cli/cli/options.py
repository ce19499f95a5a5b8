"""The Click building blocks of all commands, and the derivation of options from `Options`."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import click

from dpe_cli.errors import Parameter
from dpe_cli.options import Options, OptionSpec
from dpe_cli.runtime import DEVICE_PATTERN

_DEFAULT_SECTION = "Options"


class SectionOption(click.Option):
    """An option that the help lists under the heading `section`."""

    def __init__(self, *args: Any, section: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section


class Command(click.Command):
    """A command whose help groups its options into sections, and ends with `examples`."""

    def __init__(self, *args: Any, examples: Sequence[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, {_DEFAULT_SECTION: []})
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections[getattr(parameter, "section", _DEFAULT_SECTION)].append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.examples:
            with formatter.section("Examples"):
                formatter.write("".join(f"  {example}\n" for example in self.examples))


def derive_options(
    options_type: type[Options], section: str = _DEFAULT_SECTION, show_bounds: bool = True
) -> list[click.Option]:
    """Return one Click option for each field of `options_type`, with the field's name and default.

    Args:
        options_type: The dataclass. Its constructor validates the parsed values.
        section: The heading in the help.
        show_bounds: Whether the help shows the range of each bounded number.
    """
    options: list[click.Option] = []
    for name, spec in options_type.get_specs().items():
        flag, default = Parameter(name).format_flag(), getattr(options_type, name)
        is_flag = spec.value_type is bool
        if is_flag and default:
            flag += f"/--no-{flag.removeprefix('--')}"
        option = SectionOption(
            [each for each in (spec.short_flag, flag, name) if each],
            section=section,
            type=_create_parameter_type(spec, show_bounds),
            is_flag=is_flag or None,
            default=default,
            show_default=bool(default) if is_flag else default is not None,
            metavar=spec.metavar,
            help=spec.help,
        )
        options.append(option)
    return options


def _create_parameter_type(spec: OptionSpec, show_bounds: bool) -> Any:
    """Return the value of Click's `type` argument for `spec`."""
    if spec.choices:
        return click.Choice(spec.choices)
    if not (spec.bounds and show_bounds):
        return spec.value_type
    limits: list[Any] = [bound if math.isfinite(bound) else None for bound in spec.bounds]
    return click.IntRange(*limits) if spec.value_type is int else click.FloatRange(*limits)


def _validate_device(_context: click.Context, _option: click.Parameter, name: str) -> str:
    if not re.fullmatch(DEVICE_PATTERN, name):
        raise click.BadParameter(f"{name!r} is not one of auto, cpu, cuda, cuda:N")
    return name


DEVICE_OPTION = click.Option(
    ["--device"],
    default="auto",
    show_default=True,
    metavar="[auto|cpu|cuda[:N]]",
    callback=_validate_device,
    help="auto selects CUDA if it is usable.",
)

QUIET_OPTION = click.Option(["-q", "--quiet"], is_flag=True, help="Show only errors and warnings.")
