"""Metadata is found wherever encoders store it, and is written where other readers expect it."""

import hashlib
import io
import struct
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, IptcImagePlugin
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from dpe_cli.errors import DpeError
from dpe_cli.io.codecs import png_metadata
from dpe_cli.io.codecs.jpeg_stream import APP0, COM, Segment
from dpe_cli.io.codecs.png_chunks import Chunk, encode_chunks
from dpe_cli.io.formats import JPEG, PNG, TIFF
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.images import decode_image, encode_image
from tests.io.encoding import encode_with_pillow

PIXELS = np.full((20, 30, 3), 99, np.uint8)
IPTC = b"\x1c\x02\x78\x00\x04bird"
IPTC_RESOURCE = b"8BIM\4\4\3abc" + len(IPTC).to_bytes(4) + IPTC + b"\0"
EXTENSION_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"


def create_packet(properties, attributes=""):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/" xmlns:a="urn:a" xmlns:xmpNote="urn:note">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f"<rdf:Description {attributes}>{properties}</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def read_properties(packet):
    descriptions = ElementTree.fromstring(packet).iterfind(".//{*}Description")
    pairs = (
        pair
        for each in descriptions
        for pair in [*each.attrib.items(), *((child.tag, child.text) for child in each)]
    )
    return {name.partition("}")[2]: value for name, value in pairs if value}


def encode_png(*chunks):
    content = encode_with_pillow(PIXELS, "PNG")
    return content[:-12] + encode_chunks(Chunk(*chunk) for chunk in chunks) + content[-12:]


def encode_raw_profile(name, data, garbage=b""):
    text = f"\n{name}\n{len(data):8}\n{data.hex()}\n".encode() + garbage
    return b"zTXt", f"Raw profile type {name}\0\0".encode() + zlib.compress(text)


def convert_file(content, image_format):
    output, warnings = encode_image(decode_image(content), image_format)
    assert not warnings
    return Image.open(io.BytesIO(output))


@pytest.mark.parametrize(
    "encode_chunk",
    [
        lambda xmp: (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp)),
        lambda xmp: (b"zTXt", b"XML:com.adobe.xmp\0\0" + zlib.compress(xmp)),
        lambda xmp: (b"tEXt", b"XML:com.adobe.xmp\0" + xmp),
        lambda xmp: encode_raw_profile("xmp", xmp),
        lambda xmp: encode_raw_profile("APP1", b"http://ns.adobe.com/xap/1.0/\0" + xmp),
    ],
    ids=["iTXt", "zTXt", "tEXt", "raw profile", "APP1 profile"],
)
def test_large_xmp_is_read_from_any_png_text_chunk(encode_chunk):
    packet = create_packet(f"<a:title>{'Zürich' * 300_000}</a:title>")
    assert convert_file(encode_png(encode_chunk(packet)), PNG).info["xmp"] == packet


def test_png_metadata_over_the_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(png_metadata, "MAX_METADATA_MEGABYTES", 1)
    with pytest.raises(DpeError, match="over the limit of 1 MB"):
        decode_image(encode_png((b"zTXt", b"a\0\0" + zlib.compress(bytes(2 * 10**6)))))


def test_garbage_after_a_raw_profile_is_ignored():
    exif = Image.Exif()
    exif[Tag.Artist] = "Ada"
    content = encode_png(encode_raw_profile("exif", exif.tobytes(), garbage=b'$"#'))
    assert convert_file(content, JPEG).getexif()[Tag.Artist] == "Ada"


def test_png_text_chunks_are_copied_unchanged():
    chunks = [(b"tEXt", b"A\0M\xfc"), (b"tEXt", b"A\0again"), (b"iTXt", b"B\0\0\0de\0Titel\0b")]
    content, _ = encode_image(decode_image(encode_png(*chunks)), PNG)
    assert encode_chunks(Chunk(*chunk) for chunk in chunks) in content


@pytest.mark.parametrize(
    "content",
    [
        encode_png(encode_raw_profile("iptc", IPTC)),
        encode_png(encode_raw_profile("iptc", IPTC_RESOURCE)),
        encode_png(encode_raw_profile("8bim", IPTC_RESOURCE)),
        encode_with_pillow(PIXELS, "TIFF", tiffinfo={Tag.ImageResources: IPTC_RESOURCE}),
    ],
    ids=["records", "resource", "8BIM profile", "TIFF resource"],
)
def test_iptc_is_unwrapped(content):
    assert IptcImagePlugin.getiptcinfo(convert_file(content, JPEG)) == {(2, 120): b"bird"}


def test_large_iptc_spans_jpeg_segments():
    content, _ = encode_image(ImageFile(PIXELS, iptc=IPTC * 20000), JPEG)
    assert decode_image(content).iptc == IPTC * 20000


def test_jpeg_comments_keep_their_bytes():
    comments = ["© Müller".encode("latin-1"), "東京".encode("shift-jis"), "東京".encode()]
    segments = b"".join(Segment(COM, comment).encode() for comment in comments)
    output = convert_file(encode_with_pillow(PIXELS, "JPEG", extra=segments), JPEG)
    assert [payload for name, payload in output.applist if name == "COM"] == comments


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_jpeg_comment_keeps_its_text_in_png(encoding):
    content = encode_with_pillow(PIXELS, "JPEG", comment="© Müller".encode(encoding))
    assert convert_file(content, PNG).text == {"Comment": "© Müller"}


def test_extended_xmp_is_merged_and_split():
    description = "Zürich " * 20000
    extension = create_packet(
        f"<a:description>{description}</a:description>", 'GDepth:Data="AA" xmlns:GDepth="urn:depth"'
    )
    digest = hashlib.md5(extension).hexdigest().upper()
    standard = create_packet("", f'a:title="1&#10;2" xmpNote:HasExtendedXMP="{digest}"')
    header = EXTENSION_PREFIX + digest.encode() + len(extension).to_bytes(4)
    segments = b"".join(
        Segment(APP0 + 1, header + offset.to_bytes(4) + extension[offset : offset + 60000]).encode()
        for offset in reversed(range(0, len(extension), 60000))
    )
    image_file = decode_image(encode_with_pillow(PIXELS, "JPEG", xmp=standard, extra=segments))
    assert read_properties(image_file.xmp) == {"title": "1\n2", "description": description}

    content, (warning,) = encode_image(image_file, JPEG)
    assert "depth map" in warning
    with Image.open(io.BytesIO(content)) as output:
        parts = [data[35:] for _, data in output.applist if data.startswith(EXTENSION_PREFIX)]
        extension = b"".join(part[40:] for part in parts)
        digest = hashlib.md5(extension).hexdigest().upper()
        assert read_properties(output.info["xmp"]) == {"title": "1\n2", "HasExtendedXMP": digest}
    assert read_properties(extension) == {"description": description}
    assert parts[1][:40] == struct.pack(
        ">32sII", digest.encode(), len(extension), len(parts[0]) - 40
    )


@pytest.mark.parametrize("byte_order", "<>")
def test_maker_note_keeps_its_offset_through_tiff(byte_order):
    exif, maker_note = Image.Exif(), b"offsets from the TIFF header."
    exif.endian = byte_order
    exif.get_ifd(IFD.Exif)[Tag.UserComment] = b"overrun"
    exif.get_ifd(IFD.Exif)[Tag.MakerNote] = maker_note
    image_file = decode_image(encode_with_pillow(PIXELS, "JPEG", exif=exif))
    expected_offset = image_file.exif.index(maker_note)
    content, _ = encode_image(image_file, TIFF)
    assert b"overrun" in content[expected_offset:][: len(maker_note) + 16]
    assert (
        content.index(maker_note) == decode_image(content).exif.index(maker_note) == expected_offset
    )
    with Image.open(io.BytesIO(content)) as output:
        assert output.getexif().get_ifd(IFD.Exif)[Tag.MakerNote] == maker_note
        np.testing.assert_array_equal(output, PIXELS)
