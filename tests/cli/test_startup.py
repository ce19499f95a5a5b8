"""The libraries that a command imports. Torch alone takes over a second."""

import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from dpe_cli.io.output_marker import add_output_marker
from dpe_cli.plugin.registry import find_entry_points

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="requires lazy imports")

LARGE_PACKAGES = {"torch", "numpy", "rich", "cv2", "PIL", "matplotlib", "distributed"}


@pytest.fixture(autouse=True)
def _write_input(run_dpe):
    Image.new("RGBA", (24, 24), (9, 9, 9, 128)).save("in.png")
    Path("existing.png").write_bytes(add_output_marker(Path("in.png").read_bytes()))


def run_in_new_process(command, setup="pass"):
    """Return the exit code of `command`, and those of `LARGE_PACKAGES` that it imported."""
    script = (
        f"import sys; {setup}; from dpe_cli.cli.main import run; exit_code = run(sys.argv[1:]); "
        "print(exit_code, *(name for name, module in sys.modules.items() if module))"
    )
    arguments = [sys.executable, "-c", script, *command.split()]
    stdout = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    exit_code, *module_names = stdout.splitlines()[-1].split()
    assert "click" in module_names
    return int(exit_code), LARGE_PACKAGES.intersection(module_names)


@pytest.mark.parametrize("name", ["", "train", *find_entry_points()])
def test_help_imports_no_large_package(name):
    assert run_in_new_process(f"{name} --help") == (0, set())


@pytest.mark.parametrize(
    "command", ["sr in.png --t-max 0", "deblur in.png --overwrite --resume", "train x . -o out"]
)
def test_usage_error_imports_no_large_package(command):
    assert run_in_new_process(command) == (2, set())


@pytest.mark.parametrize(
    ("command", "expected_exit_code"),
    [
        ("deblur in.png -o existing.png", 1),
        ("dehaze in.png -o existing.png --resume", 0),
        ("inpaint missing.png", 1),
        ("sr in.png -o transparent.jpg", 1),
    ],
)
def test_rejected_or_skipped_job_does_not_import_torch(command, expected_exit_code):
    exit_code, packages = run_in_new_process(command)
    assert exit_code == expected_exit_code
    assert not packages & {"torch", "matplotlib", "distributed"}


def test_restoration_imports_neither_matplotlib_nor_dask():
    exit_code, packages = run_in_new_process("sr in.png")
    assert (exit_code, packages & {"torch", "matplotlib", "distributed"}) == (0, {"torch"})


def test_command_works_with_eager_imports_and_without_dask():
    """Python 3.12 ignores `__lazy_modules__`, as this filter does."""
    setup = "sys.set_lazy_imports_filter(lambda *_: False); sys.modules['distributed'] = None"
    assert run_in_new_process("sr in.png", setup)[0] == 0
