"""The stage rows, and the plain and terminal displays."""

import io
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from rich.console import Console

from dpe_cli.batch.jobs import Job, JobReport, JobResult
from dpe_cli.cli.display import Display, TerminalDisplay, open_display
from dpe_cli.cli.stage_rows import RATIO_BAR_WIDTH, format_stage_line, render_header, render_row
from dpe_cli.solver.records import AnalysisProgress, SolverResult, StageRecord, TileProgress

MET_RECORD = StageRecord(1, "learned", 0.5, 0.2, 2.0, 20.0, True, 3, 9.0, 7.0, False)
UNMET_RECORD = replace(MET_RECORD, m_norm=12.0, met=False)
JOB = Job(Path("[bold]a.png"), Path("out.png"))
REPORT = JobReport(JobResult(8, 8, SolverResult((MET_RECORD,), False, True), {}, "cpu", [], 1.0))


@pytest.fixture
def clock():
    return Mock(return_value=0)


@pytest.fixture
def console(clock):
    return Console(file=io.StringIO(), width=80, height=24, get_time=clock)


def capture_live_region(console, display):
    with console.capture() as capture:
        console.print(display.render_live_region())
    return capture.get()


def test_bar_shows_the_ratio_of_m_to_its_bound():
    assert render_row(MET_RECORD).plain.count("█") == RATIO_BAR_WIDTH // 2
    assert len(render_row(MET_RECORD)) == len(render_header(has_psnr=False)) < 80


def test_unmet_condition_is_shown():
    assert render_row(UNMET_RECORD).plain.count("█") == RATIO_BAR_WIDTH
    assert "3.00 NO" in render_row(UNMET_RECORD).plain
    assert "|m| 12 > c|dx| 4, NOT met" in format_stage_line(UNMET_RECORD)


def test_terminal_prints_each_row_when_its_stage_ends(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with open_display(1, quiet=False) as display:
        display.handle_event(JOB, MET_RECORD)
        stderr = capsys.readouterr().err
    assert "[bold]a.png" in stderr
    assert "2.00e+00 4.00e+00" in stderr


def test_norms_over_tiles_are_labeled(console):
    tiled_record = replace(MET_RECORD, tiles=6)
    assert "root-sum-square over 6 tiles" in format_stage_line(tiled_record)
    display = TerminalDisplay(console, 1)
    display.handle_event(JOB, TileProgress(2, 6, (replace(MET_RECORD, tiles=2),)))
    assert "root-sum-square over 2 of 6 tiles" in capture_live_region(console, display)
    display.handle_event(JOB, tiled_record)
    assert "root-sum-square over 6 tiles" in console.file.getvalue()


def test_analysis_has_a_progress_bar_until_it_ends_or_a_stage_does(console):
    display = TerminalDisplay(console, 1)
    display.handle_event(JOB, AnalysisProgress("estimating the kernel", 0.4))
    assert "estimating the kernel, 40%" in capture_live_region(console, display)
    display.handle_event(JOB, AnalysisProgress("estimating the kernel", 1))
    assert "estimating" not in capture_live_region(console, display)
    display.handle_event(JOB, AnalysisProgress("estimating the local blur"))
    assert "estimating the local blur" in capture_live_region(console, display)
    display.handle_event(JOB, MET_RECORD)
    assert "estimating" not in capture_live_region(console, display)


def test_terminal_batch_shows_progress_and_remaining_time(console, clock):
    display = TerminalDisplay(console, 4)
    clock.return_value = 100
    display.handle_event(JOB, REPORT)
    display.handle_event(Job(Path("b.png"), Path("c.png")), MET_RECORD)
    live_region = capture_live_region(console, display)
    assert "1/4 0:05:00 left" in live_region
    assert "b.png" in live_region
    assert "2.00e+00 4.00e+00" in live_region


def test_plain_batch_shows_progress_and_remaining_time(console, clock, capsys):
    display = Display(console, 3)
    display.handle_event(replace(JOB, existing_paths={JOB.output_path}), JobReport())
    for seconds in (32, 64, 96):
        clock.return_value = seconds
        display.handle_event(JOB, REPORT)
    skipped_line, *lines = capsys.readouterr().err.splitlines()
    assert "skipped" in skipped_line
    expected_progress = ["[1/3, 0:01:04 left]", "[2/3, 32 s left]", "[3/3]"]
    assert [line.partition("on cpu ")[2] for line in lines] == expected_progress
