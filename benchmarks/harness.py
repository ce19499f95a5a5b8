"""Runs cases through the `dpe` command, and scores the files that it writes."""

import io
import json
import math
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stderr
from dataclasses import fields
from pathlib import Path

import numpy as np

from benchmarks.cases import Case, Peer, read_float_image, to_float
from benchmarks.scores import Scores
from dpe_cli.cli.main import run
from dpe_cli.imaging.image import Array, convert_dtype
from dpe_cli.solver.records import StageRecord
from support.files import write_image

_GAIN_TASKS = ("deblur", "denoise")
"""The tasks whose input is scored too."""


def write_case(case: Case, directory: Path, file_count: int = 1) -> list[str]:
    """Write the input files of `case` to `directory`, and return the arguments for `dpe`.

    The input is `in.png` and the output `out.png`. With `file_count` above 1, they are the
    directory `in`, which has that many copies of the image, and the directory `out`.
    """
    input_path, output_path = directory / "in.png", directory / "out.png"
    write_image(input_path, case.pixels)
    if file_count > 1:
        content = input_path.read_bytes()
        input_path, output_path = directory / "in", directory / "out"
        input_path.mkdir()
        for index in range(file_count):
            (input_path / f"{index}.png").write_bytes(content)
    arguments = [case.task_name, str(input_path), "-o", str(output_path), "-q", *case.arguments]
    for name, array in case.array_options.items():
        if array.dtype == bool:
            write_image(path := directory / f"{name}.png", array * np.uint8(255))
        else:
            np.save(path := directory / f"{name}.npy", array)
        arguments += [f"--{name}", str(path)]
    return arguments


def run_case(case: Case, extra_arguments: Sequence[str]) -> tuple[Array, list[StageRecord]]:
    """Run `dpe` in this process, and return its output as a float image, and its trace."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        trace_path = directory / "trace.jsonl"
        arguments = [*write_case(case, directory), "--trace", str(trace_path), *extra_arguments]
        # Warnings, such as for an unmet condition, are hidden: the summary counts their causes.
        with redirect_stderr(stderr := io.StringIO()):
            exit_code = run(arguments)
        if exit_code:
            raise RuntimeError(f"dpe exited with code {exit_code}: {stderr.getvalue()}")
        return read_float_image(directory / "out.png"), _read_trace(trace_path)


def evaluate_cases(
    cases: Iterable[Case],
    extra_arguments: Sequence[str] = (),
    peer: Peer | None = None,
    on_case: Callable[[str], None] = lambda line: None,
) -> str:
    """Return a one-line summary of the scores and stages of `dpe`, or of the scores of `peer`.

    `on_case` receives a line with the scores of each case.
    """
    scores: list[Scores] = []
    records: list[StageRecord] = []
    psnr_pairs: list[tuple[float, float]] = []
    unchanged_count = 0
    for index, case in enumerate(cases):
        if peer:
            result = to_float(convert_dtype(peer(case), case.pixels.dtype))
        else:
            result, trace = run_case(case, extra_arguments)
            records += trace
        scores.append(case.scorer(result, case.ground_truth))
        unchanged_count += np.array_equal(result, to_float(case.pixels))
        details = [f"{metric} {value:.4f}" for metric, value in scores[-1].items()]
        if math.isfinite(input_psnr := _compute_input_psnr(case)):
            psnr_pairs.append((input_psnr, scores[-1]["PSNR"]))
            details.append(
                f"input PSNR {input_psnr:.2f}, gain {scores[-1]['PSNR'] - input_psnr:+.2f}"
            )
        on_case(f"{case.name or index}: {', '.join(details)}")
    summary = _format_scores(scores, case.reports_minimum)
    if unchanged_count:
        summary.append(f"unchanged {unchanged_count}")
    if psnr_pairs:
        summary += _format_gains(psnr_pairs)
    if records:
        summary += _format_stage_statistics(records)
    return ", ".join(summary)


def _compute_input_psnr(case: Case) -> float:
    """Return the PSNR of the input, or NaN if the task is not in `_GAIN_TASKS`."""
    if case.task_name not in _GAIN_TASKS:
        return math.nan
    return case.scorer(to_float(case.pixels), case.ground_truth)["PSNR"]


def _read_trace(path: Path) -> list[StageRecord]:
    """Parse a trace file, ignoring the fields that `StageRecord` does not store."""
    names = {field.name for field in fields(StageRecord)}
    rows = map(json.loads, path.read_text().splitlines())
    return [StageRecord(**{name: row[name] for name in names & row.keys()}) for row in rows]


def _format_scores(scores: Sequence[Scores], reports_minimum: bool) -> list[str]:
    statistics = {"median ": np.median, "min ": np.min} if reports_minimum else {"": np.mean}
    summary = [
        f"{prefix}{metric} {statistic([case_scores[metric] for case_scores in scores]):.4f}"
        for metric in scores[0]
        for prefix, statistic in statistics.items()
    ]
    return [*summary, f"cases {len(scores)}"]


def _format_gains(psnr_pairs: Sequence[tuple[float, float]]) -> list[str]:
    """Summarize the (input, result) PSNR of each case."""
    input_psnrs, result_psnrs = np.transpose(psnr_pairs)
    gains = result_psnrs - input_psnrs
    return [
        f"input PSNR {input_psnrs.mean():.2f}",
        f"mean gain {gains.mean():+.2f}",
        f"min gain {gains.min():+.2f}",
    ]


def _format_stage_statistics(records: Sequence[StageRecord]) -> list[str]:
    decrease_count = sum(record.energy_after < record.energy_before for record in records)
    return [
        f"stages {len(records)}",
        f"met {sum(record.met for record in records)}",
        f"energy decreased {decrease_count}",
        f"refused {sum(record.refused for record in records)}",
        f"max steps {max(record.projection_steps for record in records)}",
        f"median ratio {np.median([record.ratio for record in records if record.step_norm]):.3g}",
    ]
