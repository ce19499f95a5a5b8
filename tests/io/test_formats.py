import pytest

from dpe_cli.errors import DpeError
from dpe_cli.io.formats import AVIF, HEIC, TIFF, detect_format
from dpe_cli.io.images import read_image

RAW_HEADERS = {
    "a.cr2": b"II*\0\x10\0\0\0CR\x02\0",
    "a.cr3": b"\0\0\0\x18ftypcrx \0\0\0\x01crx isom",
    "a.crw": b"II\x1a\0\0\0HEAPCCDR",
    "a.tif": b"MM\0*\0\0\0\x10\xba\xb0\xac\xbb",
    "a.raf": b"FUJIFILMCCD-RAW 0201",
    "a.mrw": b"\0MRM\0\0\xbd\xf8\0PRD",
    "a.orf": b"IIRO\x08\0\0\0",
    "b.orf": b"MMOR\0\0\0\x08",
    "a.rw2": b"IIU\0\x18\0\0\0",
    "a.iiq": b"II*\0\n\x01\0\0IIIICwaR",
    "a.x3f": b"FOVb\x02\0\x02\0",
}


@pytest.mark.parametrize("filename", RAW_HEADERS)
def test_camera_raw_is_recognized_by_its_signature(tmp_path, filename):
    (tmp_path / filename).write_bytes(RAW_HEADERS[filename].ljust(100, b"\0"))
    with pytest.raises(DpeError, match="camera raw file; convert it"):
        read_image(tmp_path / filename)


@pytest.mark.parametrize(
    ("header", "expected_format"),
    [
        (b"II*\0\x08\0\0\0\x0e\0\0\x01", TIFF),
        (b"\0\0\0\x18ftypheix\0\0\0\0mif1heix", HEIC),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1avif", AVIF),
    ],
)
def test_containers_that_raw_formats_share_are_not_raw(header, expected_format):
    assert detect_format(header) == expected_format
