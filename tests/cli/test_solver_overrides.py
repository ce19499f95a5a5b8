"""The iteration controls and `--reference`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dpe_cli import DpeError, deblur, inpaint
from dpe_cli.cli.stage_rows import render_header, render_row
from dpe_cli.plugin.task import METHODS
from support.metrics import compute_psnr
from tests.helpers import DEBLUR_STAGE_COUNT, run_with_records, simulate_blur, to_uint8

COMMAND = ("deblur", "in.png", "--kernel", "k.npy")


@pytest.fixture(autouse=True)
def blurred(run_dpe, image, psf):
    """Write in.png, k.npy and ground_truth.png, and return the pixels of in.png."""
    pixels, ground_truth = simulate_blur(to_uint8(image[:70, :80, 1]) / 255, psf)
    Image.fromarray(pixels).save("in.png")
    Image.fromarray(to_uint8(ground_truth)).save("ground_truth.png")
    np.save("k.npy", psf)
    return pixels


def run_with_trace(run_dpe, *arguments):
    """Return the trace's records, the JSON summary and the text of standard error."""
    exit_code, stdout, messages = run_dpe(*arguments, "--trace", "t.jsonl", "--json", "--overwrite")
    assert exit_code == 0, messages
    trace = [json.loads(line) for line in Path("t.jsonl").read_text().splitlines()]
    return trace, json.loads(stdout), "\n".join(messages)


@pytest.mark.parametrize("method", METHODS)
def test_overrides_reach_the_solver(run_dpe, method):
    options = ("--method", method, "--eta", 0.5, "--c", 1e-7, "--t-max", 2, "--stages", 3)
    trace, summary, stderr = run_with_trace(run_dpe, *COMMAND, *options, "--tolerance", 0)
    constants = [(record["eta"], record["c"], record["projection_steps"]) for record in trace]
    assert constants == [(0.5, 1e-7, 2)] * 3
    assert not summary["all_met"]
    assert "not met at stage 1 to 3" in stderr
    assert f"ratio {trace[0]['m_norm'] / trace[0]['step_norm'] / 1e-7:.3g}" in stderr


@pytest.mark.parametrize("method", METHODS)
def test_lambda_and_theta_parameterize_the_prior(run_dpe, method):
    def compute_energy(lambda_, theta):
        options = ("--method", method, "--stages", 1, "--eta", 1, "--t-max", 1)
        prior = ("--lambda", lambda_, "--theta", theta)
        return run_with_trace(run_dpe, *COMMAND, *options, *prior)[0][0]["energy_before"]

    fidelity = compute_energy(0, 1)
    prior_energy = compute_energy(0.01, 5) - fidelity
    assert compute_energy(0.02, 5) - fidelity == pytest.approx(2 * prior_energy, rel=1e-3)
    assert compute_energy(0.01, 50) - fidelity > prior_energy > 0


@pytest.mark.parametrize("method", METHODS)
def test_tolerance_ends_the_iteration(run_dpe, method):
    trace, summary, _ = run_with_trace(run_dpe, *COMMAND, "--method", method, "--tolerance", 1)
    assert summary["settled"]
    assert len(trace) == (DEBLUR_STAGE_COUNT + 1 if method == "ensemble" else 1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("lambda_", "is_convex"), [(1e-4, True), (0.1, False)])
def test_nonconvex_stages_are_reported(run_dpe, method, lambda_, is_convex):
    options = ("--eta", 0.03, "--lambda", lambda_, "--theta", 100, "--stages", 2)
    trace, _, stderr = run_with_trace(run_dpe, *COMMAND, "--method", method, *options)
    assert {record["convex"] for record in trace} == {is_convex}
    assert ("η + μ < 2λθ at stage 1 to 2" in stderr) != is_convex


@pytest.mark.parametrize(
    "options",
    [
        *("--eta 1 --c 0.5", "--c 0", "--c -1", "--eta 0", "--eta nan", "--eta inf"),
        *("--lambda -1", "--theta 0", "--t-max -1", "--t-max 0", "--stages 0", "--stages 1.5"),
        *("--tolerance -1", "--tolerance nan", "--fast --method classic"),
    ],
)
def test_invalid_override_is_a_usage_error_that_names_its_flag(run_dpe, options):
    exit_code, _, (message,) = run_dpe(*COMMAND, *options.split())
    assert exit_code == 2
    assert options.split()[-2] in message.replace("'", " ").split()


@pytest.mark.parametrize("method", METHODS)
def test_c_is_validated_against_the_smallest_eta_before_any_stage(blurred, psf, method):
    _, records = run_with_records(deblur, blurred, psf, method=method)
    min_eta = min(record.eta for record in records)
    with pytest.raises(DpeError, match="0 < c < η/2"):
        deblur(blurred, psf, method=method, c=0.501 * min_eta, on_stage=pytest.fail)
    _, records = run_with_records(deblur, blurred, psf, method=method, c=0.4 * min_eta)
    assert {record.c for record in records} == {0.4 * min_eta}


@pytest.mark.parametrize("method", ["ensemble", "paper"])
def test_networks_work_without_a_prior(image, rng, method):
    scene, mask = image[:60, :60], rng.random((60, 60)) < 0.5
    with_prior, without_prior = (
        inpaint(scene, mask, method=method, lambda_=lambda_) for lambda_ in (None, 0)
    )
    assert compute_psnr(without_prior, scene) > compute_psnr(with_prior, scene) - 0.3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "command", ["deblur -k disk:1", "denoise", "inpaint -m mask.png", "sr", "dehaze", "underwater"]
)
def test_reference_adds_psnrs_without_changing_the_output(run_dpe, image, rng, command, method):
    ground_truth = to_uint8(image[:48, :64])
    degraded = ground_truth[::2, ::2] if command == "sr" else ground_truth // 2 + 100
    images = {"ground_truth": ground_truth, "in": degraded, "mask": rng.random((48, 64)) < 0.3}
    for stem, pixels in images.items():
        Image.fromarray(pixels).save(f"{stem}.png")
    arguments = (*command.split(), "in.png", "--method", method, "--stages", 5, "-o", "out.png")
    run_with_trace(run_dpe, *arguments)
    expected_content = Path("out.png").read_bytes()
    trace, summary, stderr = run_with_trace(run_dpe, *arguments, "--reference", "ground_truth.png")
    assert Path("out.png").read_bytes() == expected_content
    expected_psnr = compute_psnr(np.asarray(Image.open("out.png")), ground_truth / 255)
    assert summary["psnr"] == trace[-1]["psnr"] == pytest.approx(expected_psnr, abs=1e-3)
    assert f"PSNR of x {summary['psnr']:.2f}" in stderr
    for record in trace:
        is_learned = record["phase"] == "learned"
        assert ("psnr_warm" in record) == ("psnr_network" in record) == is_learned


def test_iterate_equals_the_proposal_without_projection(blurred, psf):
    options = {"method": "paper", "t_max": 0, "reference": "ground_truth.png"}
    _, records = run_with_records(deblur, blurred, psf, **options)
    assert all(record.psnr == record.psnr_network != record.psnr_warm for record in records)
    row = render_row(records[0]).plain
    assert f"{records[0].psnr_warm:.2f} {records[0].psnr_network:.2f}" in row
    assert len(row) < len(render_header(has_psnr=True)) <= 80


def test_reference_adds_a_chart_to_the_plot(run_dpe):
    assert run_dpe(*COMMAND, "--reference", "ground_truth.png", "--plot", "plot.svg")[0] == 0
    assert "PSNR against the reference" in Path("plot.svg").read_text()


def test_references_are_matched_by_stem_and_never_replaced(run_dpe):
    Path("references").mkdir()
    shutil.copy("ground_truth.png", "references/in.png")
    assert run_with_trace(run_dpe, *COMMAND, "--reference", "references")[1]["psnr"] > 25
    for reference, output in (
        ("references", "references/in.png"),
        ("references", "references/"),
        ("ground_truth.png", "ground_truth.png"),
    ):
        assert run_dpe(*COMMAND, "--reference", reference, "-o", output, "--overwrite")[0] == 1
    assert Path("references/in.png").read_bytes() == Path("ground_truth.png").read_bytes()


def test_unusable_reference_is_rejected(blurred, psf, enable_tiling):
    with pytest.raises(DpeError, match=r"reference.*9×9 px"):
        deblur(blurred, psf, reference=np.zeros((9, 9)))
    with pytest.raises(DpeError, match=r"reference.*cannot be read"):
        deblur(blurred, psf, reference="missing.png")
    enable_tiling(256)
    with pytest.raises(DpeError, match="in tiles cannot be scored"):
        deblur(blurred, psf, reference="ground_truth.png")
