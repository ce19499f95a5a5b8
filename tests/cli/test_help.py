"""The help of every command, and its agreement with the manual."""

import re
from pathlib import Path

import click
import pytest

from dpe_cli.cli.main import dpe

CONTEXT = click.Context(dpe)
COMMAND_NAMES = dpe.list_commands(CONTEXT)
DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def find_flags(text):
    """Return the complete long flags in `text`, so that `--convert` does not count as `--c`."""
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))


@pytest.mark.parametrize("command", [[], *([name] for name in COMMAND_NAMES)])
def test_help_is_ascii_and_has_examples(run_dpe, command):
    exit_code, stdout, _ = run_dpe(*command, "--help")
    assert exit_code == 0
    assert "Examples:\n  dpe " in stdout
    assert stdout.isascii()


def test_iteration_controls_have_their_own_section(run_dpe):
    other_options, _, controls = run_dpe("sr", "--help")[1].partition("Iteration controls")
    for flag in ("--eta", "--c", "--lambda", "--theta", "--t-max", "--stages", "--tolerance"):
        assert f"  {flag} " in controls
        assert f"  {flag} " not in other_options


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_every_option_is_in_the_manual(name):
    manual = "\n".join(page.read_text() for page in DOCS_DIRECTORY.glob("*.md"))
    parameters = dpe.get_command(CONTEXT, name).params
    flags = {each.opts[-1] for each in parameters if isinstance(each, click.Option)}
    assert "--device" in flags
    assert flags - find_flags(manual) == set()
