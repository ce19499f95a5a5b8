"""The `dpe` command group, and the translation of errors to exit codes."""

__lazy_modules__ = ["dpe_cli.cli.display"]

import sys
from typing import NoReturn

import click

from dpe_cli.cli.display import print_line
from dpe_cli.cli.options import Command
from dpe_cli.cli.restore import RestoreCommand
from dpe_cli.cli.streams import guard_output_streams, manage_standard_descriptors
from dpe_cli.cli.train import train_command
from dpe_cli.errors import DpeError, format_with_flags
from dpe_cli.plugin.registry import TASK_GROUP, find_entry_points, load_task
from dpe_cli.runtime import configure_allocator


class _TaskGroup(click.Group, Command):
    """A group with one command for each installed task. A task is loaded only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        task_names = sorted(find_entry_points(TASK_GROUP).keys() - self.commands)
        return [*task_names, *super().list_commands(ctx)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or cmd_name not in find_entry_points(TASK_GROUP):
            return super().get_command(ctx, cmd_name)
        try:
            return RestoreCommand(load_task(cmd_name))
        except DpeError as error:
            return _BrokenCommand(cmd_name, error)


class _BrokenCommand(click.Command):
    """The placeholder for a task that failed to load. It raises `error` for any arguments."""

    def __init__(self, name: str, error: DpeError) -> None:
        super().__init__(
            name,
            context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
            short_help="Cannot be loaded; run it to see why.",
            add_help_option=False,
        )
        self._error = error

    def invoke(self, ctx: click.Context) -> NoReturn:
        raise self._error


@click.group(
    "dpe",
    cls=_TaskGroup,
    commands=[train_command],
    examples=[
        "dpe deblur photo.jpg",
        "dpe denoise photo.jpg",
        "dpe inpaint in.png --mask m.png",
        "dpe sr in.png --scale 4",
        "dpe deblur --help",
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="dpe-cli")
def dpe() -> None:
    """Restore images with the Deep Prior Ensemble iteration."""


@guard_output_streams()
def run(arguments: list[str] | None = None) -> int:
    """Run a command line, and print any error as one line.

    Args:
        arguments: The arguments after `dpe`. None selects those of the process.

    Returns:
        The exit code: 0 for success, 1 for a failure, 2 for a usage error, and 130 after Ctrl-C.
    """
    try:
        return int(dpe.main(arguments, prog_name="dpe", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        command_path = error.ctx.command_path if error.ctx else "dpe"
        print_line(f"dpe: {error.format_message().rstrip('.?')}; see `{command_path} --help`")
        return 2
    except DpeError as error:
        print_line(f"dpe: {format_with_flags(error.message)}")
        return 1
    except click.Abort:
        print_line("dpe: interrupted")
        return 130


def main() -> None:
    """Configure the process's allocator, run its command line, and exit."""
    configure_allocator()
    with manage_standard_descriptors():
        sys.exit(run())
