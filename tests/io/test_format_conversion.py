import numpy as np
import pytest

from dpe_cli.errors import DpeError, format_with_flags
from dpe_cli.io.format_conversion import validate_format
from dpe_cli.io.formats import AVIF, JPEG, PNG, WEBP
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.images import decode_image, encode_image


@pytest.mark.parametrize(
    ("pixel", "fields", "image_format", "expected_loss", "expected_pixel"),
    [
        (np.uint16([65535, 32896, 0]), {}, JPEG, "16-bit depth", (255, 128, 0)),
        (np.float32([4, 0.5, 0]), {}, JPEG, "floating-point", (255, 128, 0)),
        (np.float32([4, 0.5, 0]), {}, PNG, "floating-point", (65535, 32768, 0)),
        (np.uint8([0, 0, 255, 128]), {}, JPEG, "transparency", (127, 127, 255)),
        (np.uint8([0, 0, 200, 0, 128]), {"is_cmyk": True}, JPEG, "transparency", (0, 0, 100, 0)),
        (np.uint8([9, 9, 9]), {"exif": bytes(80000)}, JPEG, "over 64 kB", (9, 9, 9)),
        (np.uint8([255, 0, 0, 51]), {"is_cmyk": True}, PNG, "CMYK", (0, 204, 204)),
    ],
)
def test_lossy_conversion_requires_convert_and_warns(
    pixel, fields, image_format, expected_loss, expected_pixel
):
    image_file = ImageFile(np.tile(pixel, (16, 16, 1)), **fields)
    with pytest.raises(DpeError, match=f"{expected_loss}.*convert=True") as raised:
        encode_image(image_file, image_format)
    assert format_with_flags(raised.value.message).endswith("--convert")
    content, (warning,) = encode_image(image_file, image_format, convert=True)
    assert expected_loss in warning
    np.testing.assert_allclose(decode_image(content).pixels[8, 8], expected_pixel, atol=2)


@pytest.mark.parametrize(
    ("image_format", "scale", "expected_message"),
    [(WEBP, 200, "16383 px, got 20000×16000"), (AVIF, 100, "64 MP, got 10000×8000")],
)
def test_size_limits_apply_to_the_output_spec(image_format, scale, expected_message):
    image_file = ImageFile(np.zeros((80, 100), np.uint8))
    spec = image_file.image.spec
    assert validate_format(image_file, spec, image_format, convert=False) == []
    with pytest.raises(DpeError, match=expected_message):
        validate_format(image_file, spec.scale(scale), image_format, convert=True)


def test_opaque_alpha_is_dropped_without_a_warning():
    content, warnings = encode_image(ImageFile(np.full((8, 8, 4), 255, np.uint8)), JPEG)
    assert (decode_image(content).pixels.shape, warnings) == ((8, 8, 3), [])
