"""The discovery of tasks and training configurations through entry points."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from dpe_cli.errors import DpeError, format_exception
from dpe_cli.plugin.task import Task

TASK_GROUP = "dpe.tasks"
TRAINING_GROUP = "dpe.training"

type AnyTask = Task[Any, Any]
"""A task that is known only by name. Its options are an instance of its `options_type`."""


@cache
def find_entry_points(group: str = TASK_GROUP) -> dict[str, EntryPoint]:
    """Return a group's entry points by name. A built-in one takes precedence over a plugin's."""
    entries = sorted(entry_points(group=group), key=lambda each: each.value.startswith("dpe_cli."))
    return {entry.name: entry for entry in entries}


def load_task(name: str) -> AnyTask:
    """Import and instantiate the installed task `name`.

    Raises:
        DpeError: Its package fails to import, or its entry point is not a complete `Task` class.
    """
    with wrap_plugin_errors(name):
        task_type = find_entry_points(TASK_GROUP)[name].load()
        if not (isinstance(task_type, type) and issubclass(task_type, Task)):
            raise TypeError("its entry point is not a subclass of dpe_cli.plugin.Task")
        task = task_type()
        if task.name != name:
            raise TypeError(f"its name is {task.name!r}, but its entry point is {name!r}")
        # A missing declaration would otherwise break the help of all commands.
        _ = task.help, task.methods, task.options_type.get_specs()
    return task


@contextmanager
def wrap_plugin_errors(name: str) -> Iterator[None]:
    """Re-raise any failure to load the task `name` as a one-line `DpeError`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise DpeError(
            f"the task {name} cannot be loaded ({format_exception(error)}); "
            "upgrade, repair or uninstall its package"
        ) from error
