import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from dpe_cli.errors import DpeError, format_with_flags
from dpe_cli.io.masks import load_mask

SHAPE = (90, 120)


def draw_antialiased_strokes():
    """Return 8-bit coverage by a 1 px line, text and a filled disk."""
    coverage = np.zeros(SHAPE, np.uint8)
    cv2.line(coverage, (3, 80), (110, 7), 255, 1, cv2.LINE_AA)
    cv2.circle(coverage, (90, 60), 14, 255, -1, cv2.LINE_AA)
    cv2.putText(coverage, "Mask", (5, 35), cv2.FONT_HERSHEY_SIMPLEX, 1, 255, 2, cv2.LINE_AA)
    return coverage


ANTIALIASED = draw_antialiased_strokes()
MASK = ANTIALIASED > 127
LEVELS = MASK * np.uint8(255)


def create_layer(color, alpha=LEVELS, background=(0, 0, 0)):
    return np.dstack([np.where(MASK[..., None], color, background), alpha]).astype(np.uint8)


def create_layer_with_transparent_corner():
    alpha = np.full(SHAPE, 255, np.uint8)
    alpha[-4:, -4:] = 0
    return create_layer((255, 255, 255), alpha)


PIXELS_BY_FILENAME = {
    "1-bit.png": MASK,
    "1-bit.tif": MASK,
    "gray.bmp": LEVELS,
    "zero-one.png": MASK.astype(np.uint8),
    "16-bit.png": MASK * np.uint16(65535),
    "float.tif": MASK.astype(np.float32),
    "labels.png": MASK * (1 + np.arange(120, dtype=np.uint8) // 40),
    "limited-range.png": np.where(MASK, 235, 16).astype(np.uint8),
    "rgb.png": np.dstack([LEVELS] * 3),
    "blue.png": create_layer((0, 0, 255))[..., :3],
    "opaque.png": create_layer((255, 255, 255), np.full(SHAPE, 255)),
    "white-layer.png": create_layer((255, 255, 255)),
    "black-layer.png": create_layer((0, 0, 0)),
    "black-on-transparent-white.png": create_layer((0, 0, 0), background=(255, 255, 255)),
    "translucent-red-layer.png": create_layer((255, 0, 0), LEVELS // 4),
    "transparent-corner.png": create_layer_with_transparent_corner(),
    "lossy.webp": LEVELS,
}


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("filename", PIXELS_BY_FILENAME)
def test_image_encodings_give_the_same_mask(tmp_path, filename, invert):
    Image.fromarray(PIXELS_BY_FILENAME[filename]).save(tmp_path / filename)
    np.testing.assert_array_equal(load_mask(tmp_path / filename, SHAPE, invert), invert != MASK)


@pytest.mark.parametrize("quality", [60, 75, 95])
@pytest.mark.parametrize("masked_fraction", [None, 0.2, 0.9])
@pytest.mark.parametrize("invert", [False, True])
def test_jpeg_ringing_is_background(tmp_path, rng, quality, masked_fraction, invert):
    expected = MASK if masked_fraction is None else rng.random(SHAPE) < masked_fraction
    Image.fromarray(expected != invert).convert("RGB").save(tmp_path / "m.jpg", quality=quality)
    np.testing.assert_array_equal(load_mask(tmp_path / "m.jpg", SHAPE, invert), expected)


@pytest.mark.parametrize("invert", [False, True])
def test_antialiased_edge_is_foreground(invert):
    source = ~ANTIALIASED if invert else ANTIALIASED
    np.testing.assert_array_equal(load_mask(source, SHAPE, invert), ANTIALIASED > 0)


def test_antialiased_edge_is_separated_from_jpeg_ringing(tmp_path):
    Image.fromarray(ANTIALIASED).save(tmp_path / "m.jpg", quality=90)
    mask = load_mask(tmp_path / "m.jpg", SHAPE)
    assert mask[ANTIALIASED > 40].all()
    assert mask[ANTIALIASED == 0].mean() < 0.002


def test_colored_strokes_on_white_count_as_black():
    pixels = create_layer((255, 0, 0), background=(255, 255, 255))[..., :3]
    np.testing.assert_array_equal(load_mask(pixels, SHAPE, invert=True), MASK)


def test_palette_npy_rotated_and_array_sources_give_the_same_mask(tmp_path):
    paletted = Image.fromarray(MASK.astype(np.uint8))
    paletted.putpalette([0, 0, 0, 128, 0, 0])
    paletted.save(tmp_path / "palette.png")
    np.save(tmp_path / "m.npy", MASK.astype(int))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(LEVELS)).save(tmp_path / "rotated.png", exif=exif)
    for source in (*tmp_path.iterdir(), MASK.tolist(), MASK[..., None], LEVELS.astype(float)):
        np.testing.assert_array_equal(load_mask(source, SHAPE), MASK)


@pytest.mark.parametrize(("level", "expected"), [(0, False), (16, False), (1, True), (250, True)])
def test_uniform_mask_is_all_foreground_or_all_background(level, expected):
    assert (load_mask(np.full(SHAPE, level, np.uint8), SHAPE) == expected).all()


def test_photo_is_rejected(image):
    with pytest.raises(DpeError, match="like a photo"):
        load_mask(np.uint8(image[:90, :120, 1] * 255), SHAPE)


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        (np.full(SHAPE, np.nan), "NaN"),
        (-MASK.astype(int), "negative"),
        (np.zeros(9), r"got shape \(9,\)"),
        (MASK.T, "90×120 px.*120×90 px; rotate"),
        (MASK[1:], "120×89 px.*120×90 px; resize"),
        ("missing.png", "missing.png: cannot be read"),
    ],
)
def test_error_names_the_option_and_the_cause(source, expected_message):
    with pytest.raises(DpeError, match=f"^mask .*{expected_message}") as raised:
        load_mask(source, SHAPE)
    assert format_with_flags(raised.value.message).startswith("--mask ")


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_float64_mask_outside_the_float32_range_is_binarized(scale):
    expected = np.eye(4, dtype=bool)
    np.testing.assert_array_equal(load_mask(expected * scale, expected.shape), expected)
