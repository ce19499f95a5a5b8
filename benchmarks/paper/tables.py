"""Tables III to VI: `python -m benchmarks.paper.tables DATA`."""

from pathlib import Path

import click

from benchmarks.cases import data_directory_argument, iterate_cases
from benchmarks.harness import evaluate_cases
from benchmarks.suites import SUITES
from dpe_cli.plugin.task import METHODS

PUBLISHED_PSNR = {
    "III": {"levin": 33.44, "sun": 32.82},
    "IV": {
        "cbsd68-mask-20": 39.31,
        "cbsd68-mask-40": 34.74,
        "cbsd68-mask-60": 31.25,
        "cbsd68-mask-80": 27.74,
        "cbsd68-text": 37.33,
    },
    "V": {"set14-x2": 32.94, "set14-x3": 29.69, "set14-x4": 27.83},
    "VI": {"fattal-style": 28.61, "d-hazy-rebuilt": 17.10},
}
"""The paper's PSNR in dB, by table and by the name of the most similar suite."""


@click.command()
@data_directory_argument
@click.argument("tables", type=click.Choice(list(PUBLISHED_PSNR)), nargs=-1)
@click.option("--method", "methods", type=click.Choice(METHODS), multiple=True, default=METHODS)
@click.option("--every", "stride", default=1, help="Take every Nth case.")
def main(
    data_directory: Path, tables: tuple[str, ...], methods: tuple[str, ...], stride: int
) -> None:
    """Print the published PSNR and each method's scores, for TABLES or by default all four."""
    for table in tables or PUBLISHED_PSNR:
        for suite_name, published_psnr in PUBLISHED_PSNR[table].items():
            click.echo(f"Table {table}, {suite_name}\n  {'published':<9} PSNR {published_psnr:.2f}")
            for method in methods:
                cases = iterate_cases(SUITES[suite_name], data_directory, stride)
                click.echo(f"  {method:<9} {evaluate_cases(cases, ['--method', method])}")


if __name__ == "__main__":
    main()
