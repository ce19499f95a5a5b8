"""The formatting of a stage record: a plain line for pipes, and a table row for terminals."""

from rich.text import Text

from dpe_cli.solver.records import StageRecord

RATIO_BAR_WIDTH = 10


def format_stage_line(record: StageRecord) -> str:
    """Return the ASCII line of one stage."""
    is_shown_by_note = {
        f"part {record.part}": record.part > 1,
        describe_tile_norms(record.tiles): record.tiles > 1,
        "proposal refused": record.refused,
        "eta + mu < 2 lambda theta: descent not promised": not record.convex,
    }
    notes = "".join(f" ({note})" for note, is_shown in is_shown_by_note.items() if is_shown)
    psnrs = zip(("warm start", "network", "x"), _get_psnrs(record), strict=True)
    return (
        f"stage {record.stage} {record.phase}{notes}: "
        f"|m| {record.m_norm:.3g} {'<=' if record.met else '>'} c|dx| {record.bound:.3g}, "
        f"{'met' if record.met else 'NOT met'}, steps {record.projection_steps}, "
        f"energy {record.energy_before:.6g} -> {record.energy_after:.6g}, ratio {record.ratio:.3g}"
        + "".join(f", PSNR of {name} {psnr:.2f}" for name, psnr in psnrs if psnr is not None)
    )


def describe_tile_norms(tile_count: int | str) -> str:
    """Return the note that says how the norms of `tile_count` tiles are combined."""
    return f"root-sum-square over {tile_count} tiles"


def render_header(has_psnr: bool) -> Text:
    """Return the table's header. PSNR columns replace the energy, so that it fits 80 columns."""
    last_columns = "    ẋ     ẍ     x dB" if has_psnr else f"{'energy':>9} {'change':>8}"
    return Text(
        f"{'#':>3} {'phase':<8} {'‖m‖':>8} {'c‖Δx‖':>8} {'‖m‖ / c‖Δx‖':<{RATIO_BAR_WIDTH + 6}} "
        f"{'holds':<5} {'steps':>5} {last_columns}",
        "dim",
    )


def render_notes(record: StageRecord, previous: StageRecord | None) -> list[Text]:
    """Return the lines that precede the row of `record`, about what changed since `previous`."""
    notes = []
    if previous and record.part != previous.part:
        notes.append((f"part {record.part}: the next pass or channel", "dim"))
    if record.tiles > 1 and not (previous and previous.tiles == record.tiles):
        notes.append((f"‖m‖ and ‖Δx‖ are the {describe_tile_norms(record.tiles)}", "dim"))
    if record.refused:
        notes.append(("proposal refused; restarting as classic", "yellow"))
    was_convex = previous.convex if previous else True
    if was_convex and not record.convex:
        notes.append(("η + μ < 2λθ from here, so descent is not guaranteed", "yellow"))
    elif record.convex and not was_convex:
        notes.append(("η + μ ≥ 2λθ from here", "dim"))
    return [Text(f"    {note}", style) for note, style in notes]


def render_row(record: StageRecord) -> Text:
    """Return the table row of one stage. Its bar is full when ‖m‖ reaches c‖Δx‖."""
    ratio = record.ratio
    filled_width = round(RATIO_BAR_WIDTH * ratio) if ratio < 1 else RATIO_BAR_WIDTH
    ratio_format = "5.2f" if ratio < 99 else "5.0f" if ratio < 99999 else "5.0e"
    style = "green" if record.met else "bold red"
    if record.psnr is None:
        energy_change = record.energy_after - record.energy_before
        last_columns = f" {record.energy_after:>9.5g} {energy_change:>8.1e}"
    else:
        last_columns = "".join(
            " " * 6 if psnr is None else f"{psnr:6.2f}" for psnr in _get_psnrs(record)
        )
    return Text.assemble(
        f"{record.stage:>3} {record.phase:<8} {record.m_norm:8.2e} {record.bound:8.2e} ",
        ("█" * filled_width, style),
        ("·" * (RATIO_BAR_WIDTH - filled_width), "dim"),
        f" {ratio:{ratio_format}} ",
        (f"{'yes' if record.met else 'NO':<5}", style),
        f" {record.projection_steps:>5}{last_columns}",
    )


def _get_psnrs(record: StageRecord) -> tuple[float | None, ...]:
    return record.psnr_warm, record.psnr_network, record.psnr
