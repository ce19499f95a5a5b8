"""Detection of graphics: text, charts, screenshots, logos and line art, also scanned or compressed.

Their edges separate constant colors, whereas a photo has texture and shading, even in dense haze.
"""

import numpy as np

from dpe_cli.imaging.image import Array

TILE_SIZE = 24
MIN_TILE_SIZE = 8

PLATEAU_FRACTION = 0.3
"""A tile's plateau is the narrowest interval that contains this fraction of its values."""

MIN_TEXTURE = 0.8 / 255
"""A tile is blank if its block means deviate from a plane by less than this RMS value."""

MAX_NOISE = 6 / 255

_BLOCK_COUNT = 4


def is_graphic(gray: Array) -> bool:
    """Return whether an H×W float image of up to about 0.4 MP is a graphic, at any value scale.

    >>> is_graphic(np.indices((64, 64))[0] // 5 % 2.0)
    True
    """
    tile_size = min(TILE_SIZE, min(gray.shape) // 2 // _BLOCK_COUNT * _BLOCK_COUNT)
    if tile_size < MIN_TILE_SIZE or (peak := gray.max()) <= 0:
        return False
    tiles = _split_into_tiles(gray / peak, tile_size)
    values = np.sort(tiles.reshape(len(tiles), -1))
    contrast = values[:, -3] - values[:, 2]
    count = int(PLATEAU_FRACTION * tile_size**2)
    plateau_width = (values[:, count:] - values[:, :-count]).min(axis=1)
    ink, paper_low, paper_high = values[:, [round(q * tile_size**2) for q in (0.02, 0.6, 0.95)]].T
    # Each criterion has the tiles that meet it, and their minimum fraction of the nonblank tiles.
    criteria = (
        # Rendered graphics have exact plateaus, but may be pale or contain a photo.
        ((contrast > 0.045) & (plateau_width < 0.015 * contrast), 0.5),
        # Scanning and compression widen the plateaus.
        ((contrast > 0.15) & (plateau_width < 0.1 * contrast), 0.85),
        # In small, blurred text, the paper is only a peak at the bright end of the histogram.
        ((contrast > 0.1) & (paper_high - paper_low < 0.25 * (paper_high - ink)), 0.82),
    )
    is_textured = _detect_texture(tiles)
    return any(
        is_met.sum() > min_fraction * (is_met | is_textured).sum()
        for is_met, min_fraction in criteria
    )


def _split_into_tiles(image: Array, size: int) -> Array:
    """Return the N×`size`×`size` whole tiles of an H×W `image`."""
    row_count, column_count = (side // size for side in image.shape)
    image = image[: row_count * size, : column_count * size]
    return image.reshape(row_count, size, column_count, size).swapaxes(1, 2).reshape(-1, size, size)


def _detect_texture(tiles: Array) -> Array:
    """Return whether each of N×S×S `tiles` varies by more than a linear gradient and noise."""
    block_size = tiles.shape[1] // _BLOCK_COUNT
    averaging = np.eye(_BLOCK_COUNT, dtype=tiles.dtype).repeat(block_size, axis=0) / block_size
    means = (averaging.T @ tiles @ averaging).reshape(len(tiles), -1)
    block_variance = tiles.var(axis=(1, 2)) - means.var(axis=1)
    noise = min(float(np.quantile(block_variance.clip(0), 0.1)) ** 0.5, MAX_NOISE)
    plane = np.vstack([np.ones(_BLOCK_COUNT**2), *np.indices((_BLOCK_COUNT,) * 2).reshape(2, -1)])
    residuals = means - means @ np.linalg.pinv(plane) @ plane
    return np.asarray(residuals.std(axis=1) > max(MIN_TEXTURE, 0.6 * noise))
