"""Broken and conflicting plugins."""

import sys
from pathlib import Path

import pytest

from support.files import write_image
from tests.helpers import to_uint8

TASK_SOURCE = """
from dataclasses import dataclass
from dpe_cli import plugin

@dataclass(frozen=True)
class Options(plugin.Options):
    {option}: int = plugin.declare_option(1, plugin.OptionSpec(int, "Help."))

class Task(plugin.Task):
    name, help, options_type = "{name}", "Help.", Options
    analyze_image = build_problem = None
"""


@pytest.mark.parametrize(
    ("source", "expected_cause"),
    [
        ("import no_such_module", "no_such_module"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("Task = 1", "not a subclass"),
        ("from dpe_cli.tasks import Task", "upgrade"),
        ("from dpe_cli.plugin import Task", "abstract"),
        (TASK_SOURCE.format(name="other", option="level"), "'other'"),
        (TASK_SOURCE.format(name="bad", option="stages"), "--stages"),
        (TASK_SOURCE.format(name="bad", option="level") + "del Task.help", "help"),
    ],
)
def test_broken_plugin_breaks_only_its_own_command(
    run_dpe, install_entry_points, monkeypatch, image, source, expected_cause
):
    Path("broken_plugin.py").write_text(source)
    monkeypatch.delitem(sys.modules, "broken_plugin", raising=False)
    install_entry_points(bad="broken_plugin:Task")
    write_image(Path("in.png"), to_uint8(image))

    exit_code, listing, _ = run_dpe("--help")
    assert exit_code == 0
    assert all(word in listing for word in ("deblur", "train", "Cannot be loaded"))
    assert run_dpe("dehaze", "in.png", "-q")[0] == 0
    for arguments in (("bad", "in.png", "--odd"), ("bad", "--help")):
        exit_code, _, (message,) = run_dpe(*arguments)
        assert exit_code == 1
        assert expected_cause in message


def test_plugin_cannot_replace_a_built_in_command(run_dpe, install_entry_points):
    install_entry_points(sr="other:First", train="other:Second")
    assert "Enlarge" in run_dpe("sr", "--help")[1]
    assert "Train" in run_dpe("train", "--help")[1]
