"""The quality benchmark: `python -m benchmarks.quality DATA sun cbsd68-blur-1/5`."""

import shlex
from pathlib import Path

import click

from benchmarks.cases import data_directory_argument, iterate_cases
from benchmarks.harness import evaluate_cases
from benchmarks.suites import PEERS, SUITES


@click.command(epilog=f"Suites: {', '.join(SUITES)}. NAME/5 takes every fifth case.")
@data_directory_argument
@click.argument("suites", nargs=-1, required=True)
@click.option("--options", default="", help="Further options for dpe, such as '--method classic'.")
@click.option(
    "--peer", "peer_name", type=click.Choice(list(PEERS)), help="Score this method instead of dpe."
)
@click.option("--cases", "lists_cases", is_flag=True, help="Also print the scores of each case.")
def main(
    data_directory: Path,
    suites: tuple[str, ...],
    options: str,
    peer_name: str | None,
    lists_cases: bool,
) -> None:
    """Print the mean scores of SUITES, which are generated from the images in DATA."""
    peer = PEERS[peer_name] if peer_name else None

    def print_case(line: str) -> None:
        if lists_cases:
            click.echo(f"  {line}")

    for suite in suites:
        name, _, stride = suite.partition("/")
        if name not in SUITES:
            raise click.UsageError(f"unknown suite {name!r}; --help lists the suites")
        cases = iterate_cases(SUITES[name], data_directory, int(stride or 1))
        click.echo(f"{suite}: {evaluate_cases(cases, shlex.split(options), peer, print_case)}")


if __name__ == "__main__":
    main()
