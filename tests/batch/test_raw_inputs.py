from pathlib import Path

from tests.io.test_formats import RAW_HEADERS


def test_raw_files_are_reported_and_do_not_collide_with_an_image(run_dpe, write_images):
    write_images("a.png")
    for filename in ("a.cr2", "a.cr3"):
        Path(filename).write_bytes(RAW_HEADERS[filename])
    exit_code, _, errors = run_dpe("sr", "a.cr2", "a.cr3", "a.png", "--quiet")
    assert exit_code == 1
    assert sum("camera raw file" in line for line in errors) == 2
    assert Path("a_sr.png").exists()
