import pytest

from dpe_cli.plugin.registry import find_entry_points


@pytest.fixture
def add_site_directory(monkeypatch):
    """Return a function that makes the distributions in a directory discoverable."""

    def add(directory):
        monkeypatch.syspath_prepend(directory)
        find_entry_points.cache_clear()

    yield add
    find_entry_points.cache_clear()


@pytest.fixture
def install_entry_points(add_site_directory, tmp_path):
    """Return a function that installs a distribution with the given `dpe.tasks` entry points."""

    def install(**entry_points):
        metadata_directory = tmp_path / "plugin-1.dist-info"
        metadata_directory.mkdir()
        (metadata_directory / "METADATA").write_text("Name: plugin\nVersion: 1\n")
        lines = [f"{name} = {value}\n" for name, value in entry_points.items()]
        (metadata_directory / "entry_points.txt").write_text("".join(["[dpe.tasks]\n", *lines]))
        add_site_directory(tmp_path)

    return install
