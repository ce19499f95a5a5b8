"""The summaries of a finished job, as text and as JSON, and of a finished batch."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import groupby

from dpe_cli.batch.discovery import DiscoveredInputs
from dpe_cli.batch.jobs import BatchConfig, Job, JobReport, JobResult, JobStatus
from dpe_cli.batch.planning import BatchPlan

MAX_LISTED_ITEMS = 10


@dataclass
class BatchTally:
    """The outcomes of the jobs that have ended.

    Attributes:
        statuses: The status of each job, in the order of completion.
        unchanged_count: The number of restored jobs whose output has the input's pixels.
    """

    statuses: dict[Job, JobStatus] = field(default_factory=dict)
    unchanged_count: int = 0

    def add_report(self, job: Job, report: JobReport) -> None:
        """Count the outcome of `job`."""
        self.statuses[job] = report.status
        self.unchanged_count += bool(report.result and not report.result.changed)


def format_json_summary(config: BatchConfig, job: Job, report: JobReport) -> str:
    """Return the line that `--json` prints for `job`."""
    summary: dict[str, object] = {
        "task": config.task_name,
        "file": str(job.input_path),
        "output": str(job.output_path),
        "status": report.status,
    }
    if report.error_message is not None:
        summary |= {"output": None, "error": report.error_message}
    elif result := report.result:
        solver_result = result.solver_result
        summary |= {
            "changed": result.changed,
            "method": "classic" if solver_result.restarted else config.settings.method,
            "device": result.device,
            "width": result.width,
            "height": result.height,
            **result.statistics,
            "stages": len(solver_result.records),
            "all_met": all(record.met for record in solver_result.records),
            "refused": solver_result.refused,
            "settled": solver_result.settled,
            "start_was_answer": not solver_result.records,
            **({} if solver_result.psnr is None else {"psnr": solver_result.psnr}),
            "seconds": round(result.seconds, 3),
            **{name: str(path) for name, path in job.auxiliary_paths.items()},
            "warnings": list(iterate_warnings(result)),
        }
    return json.dumps(summary)


def format_result(result: JobResult) -> str:
    """Return the text of a job's last line: its convergence, statistics, time and device."""
    records, psnr = result.solver_result.records, result.solver_result.psnr
    met_count = sum(record.met for record in records)
    items = [] if result.changed else ["unchanged"]
    if records:
        items.append(f"{met_count} of {len(records)} stages met the condition")
    elif result.changed:
        items.append("no stage ran")
    items += [
        f"{name.replace('_', ' ')} {value if isinstance(value, str) else format(value, '.3g')}"
        for name, value in result.statistics.items()
    ]
    if psnr is not None:
        items.append(f"PSNR {psnr:.2f} dB")
    return ", ".join([*items, f"{result.seconds:.1f} s on {result.device}"])


def iterate_warnings(result: JobResult) -> Iterator[str]:
    """Yield the warnings of the task and the encoder, and then those about convergence."""
    solver_result, records = result.solver_result, result.solver_result.records
    yield from result.warnings
    if solver_result.restarted:
        yield "the guard refused the network's proposal, so the output is that of --method classic"
    if stages := [record.stage for record in records if not record.met]:
        yield f"the condition was not met at stage {_format_ranges(stages)}"
    if stages := [record.stage for record in records if not record.convex]:
        yield f"η + μ < 2λθ at stage {_format_ranges(stages)}, so descent is not guaranteed"
    if not solver_result.settled and any(record.phase == "settling" for record in records):
        yield "settling reached its stage limit before its tolerance"


def format_batch_summary(
    tally: BatchTally, plan: BatchPlan, inputs: DiscoveredInputs, seconds: float
) -> list[str]:
    """Return a batch's last lines."""
    statuses = tally.statuses
    status_counts: Counter[str] = Counter(statuses.values())
    totals = [f"{status_counts[status]} {status}" for status in ("restored", "skipped", "failed")]
    if tally.unchanged_count:
        totals[0] += f" ({tally.unchanged_count} unchanged)"
    if unfinished_count := len(plan.jobs) - len(statuses):
        totals.append(f"{unfinished_count} left for --resume")
    lines = [f"{', '.join(totals)}, in {format_duration(seconds)}"]
    if failed := [str(job.input_path) for job, status in statuses.items() if status == "failed"]:
        lines.append(f"failed: {_format_list(failed)}")
    if plan.earlier_outputs:
        lines.append(f"ignored as earlier outputs: {len(plan.earlier_outputs)}")
    if inputs.ignored_suffix_counts:
        suffix_counts = [
            f"{count} {suffix or 'without a suffix'}"
            for suffix, count in inputs.ignored_suffix_counts.most_common()
        ]
        lines.append(f"ignored as unsupported file types: {_format_list(suffix_counts)}")
    return lines


def format_duration(seconds: float) -> str:
    """Return a duration in whole seconds, or from one minute on as H:MM:SS.

    >>> format_duration(4.2), format_duration(80)
    ('4 s', '0:01:20')
    """
    return f"{seconds:.0f} s" if seconds < 59.5 else str(timedelta(seconds=round(seconds)))


def _format_ranges(numbers: Sequence[int]) -> str:
    """Return ascending `numbers` with each consecutive run as a range.

    >>> _format_ranges([1, 2, 3, 4, 7])
    '1 to 4, 7'
    """
    groups = groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in group] for _, group in groups)
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)


def _format_list(items: Sequence[str]) -> str:
    omitted_count = len(items) - MAX_LISTED_ITEMS
    text = ", ".join(items[:MAX_LISTED_ITEMS])
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
