"""Sharp synthetic images whose repetitive or one-dimensional structure can be mistaken for blur."""

import string
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from dpe_cli.imaging.image import Array
from support.degradations import add_noise, compress_jpeg

_SUPERSAMPLING = 3


class _Grid(NamedTuple):
    """The rotated coordinates of each sample, in output pixels from the image's center."""

    u: Array
    v: Array

    def lookup(self, table: Array, cell_width: float, cell_height: float) -> Array:
        """Return the entry of the periodic 2-D `table` for the cell that contains each sample."""
        rows, columns = np.floor([self.v / cell_height, self.u / cell_width]).astype(int)
        return table[rows % table.shape[0], columns % table.shape[1]]

    def compute_box_mask(self, width_fraction: float, height_fraction: float) -> Array:
        """Return the mask of a centered rectangle, whose sides are fractions of the image's."""
        radius = len(self.u) // _SUPERSAMPLING / 2
        return (abs(self.u) < round(width_fraction * radius)) & (
            abs(self.v) < round(height_fraction * radius)
        )


def _draw_barcode(grid: _Grid, rng: Generator) -> Array:
    modules = np.repeat(np.arange(200) % 2, rng.integers(1, rng.integers(3, 6), 200))
    bars = grid.lookup(modules[None], int(rng.integers(1, 5)), 1)
    return np.where(grid.compute_box_mask(*rng.uniform((0.7, 0.3), 1.2)), bars, 1)


def _draw_qr_code(grid: _Grid, rng: Generator) -> Array:
    module_size = int(rng.integers(2, 10))
    modules = grid.lookup(rng.integers(2, size=(177, 177)), module_size, module_size)
    return np.where(grid.compute_box_mask(0.85, 0.85), modules, 1)


def _draw_stripes(grid: _Grid, rng: Generator) -> Array:
    return np.asarray(grid.u / rng.uniform(3, 32) % 1 < rng.uniform(0.15, 0.85))


def _draw_sinusoid(grid: _Grid, rng: Generator) -> Array:
    return np.asarray(0.5 + 0.5 * np.sin(2 * np.pi * grid.u / rng.uniform(4, 32)))


def _draw_blinds(grid: _Grid, rng: Generator) -> Array:
    phase = grid.v / (rng.uniform(7, 28) * (1 + rng.uniform(0, 1e-3) * grid.u)) % 1
    is_cord = grid.u % rng.uniform(70, 200) < 1.5
    return np.where(is_cord, 0.9, (phase > 0.2) * (0.4 + 0.6 * phase))


def _draw_checkerboard(grid: _Grid, rng: Generator) -> Array:
    side = int(rng.integers(2, 24))
    return grid.lookup(np.eye(2), side, side)


def _draw_halftone(grid: _Grid, rng: Generator) -> Array:
    frequency = 2 * np.pi / rng.uniform(4, 12)
    tone = cv2.resize(rng.uniform(-1.6, 1.6, (5, 5)), grid.u.shape)
    return np.asarray(np.cos(frequency * grid.u) + np.cos(frequency * grid.v) > tone)


def _draw_weave(grid: _Grid, rng: Generator) -> Array:
    pitch, repeat = rng.uniform(3, 10), int(rng.integers(1, 3))
    is_warp = grid.lookup(np.indices((4, 4)).sum(axis=0) // repeat % 2, pitch, pitch)
    warp, weft = (
        abs(np.sin(np.pi * axis / pitch)) ** 0.5 * grid.lookup(tones, pitch, pitch)
        for axis, tones in zip(
            grid, (rng.uniform(0.7, 1, (1, 97)), rng.uniform(0.3, 0.7, (97, 1))), strict=True
        )
    )
    return np.where(is_warp, warp, weft)


def _draw_plaid(grid: _Grid, rng: Generator) -> Array:
    tones, width = rng.random((1, rng.integers(2, 7))), rng.uniform(2, 10)
    return (grid.lookup(tones, width, width) + grid.lookup(tones.T, width, width)) / 2


def _draw_bricks(grid: _Grid, rng: Generator) -> Array:
    height = rng.uniform(6, 22)
    staggered = _Grid(grid.u + grid.v // height * 1.5 * height, grid.v)
    is_mortar = np.minimum(staggered.u % (3 * height), grid.v % height) < 0.18 * height
    tones = staggered.lookup(rng.uniform(0.1, 0.5, (31, 31)), 3 * height, height)
    return np.where(is_mortar, 0.9, tones)


def _draw_fence(grid: _Grid, rng: Generator) -> Array:
    spacing, width = rng.uniform(7, 28), rng.uniform(1, 3)
    is_wire = np.minimum(grid.u % spacing, grid.v % (spacing * rng.choice([1, 6]))) < width
    return np.where(is_wire, 1, cv2.resize(rng.uniform(0, 0.6, (9, 9)), grid.u.shape))


def _draw_text(grid: _Grid, rng: Generator) -> Array:
    canvas = np.full(grid.u.shape, 255, np.uint8)
    scale = _SUPERSAMPLING * rng.uniform(0.35, 1)
    for baseline in range(0, len(canvas), round(32 * scale)):
        line = "".join(rng.choice(list(string.ascii_lowercase + " " * 6), 90))
        cv2.putText(canvas, line, (0, baseline), cv2.FONT_HERSHEY_SIMPLEX, scale, 0, 2)
    return canvas / 255


def _draw_line_art(grid: _Grid, rng: Generator) -> Array:
    canvas, thickness = np.ones(grid.u.shape, np.uint8), int(rng.integers(2, 9))
    for left, top, right, bottom in rng.integers(len(canvas), size=(8, 4)).tolist():
        cv2.line(canvas, (left, top), (right, bottom), 0, thickness)
        for index in range(3):
            cv2.circle(canvas, (right, top), left // 4 + 3 * thickness * index, 0, thickness)
    return canvas


def _draw_fur(grid: _Grid, rng: Generator) -> Array:
    canvas = np.full(grid.u.shape, 60, np.uint8)
    length, direction, spread = rng.uniform((20, 0, 0.05), (120, np.pi, 0.5))
    thickness = int(rng.integers(2, 6))
    for start in rng.uniform(-length, len(canvas) + length, (canvas.size // 150, 2)):
        angle = rng.normal(direction, spread)
        points = np.array([start, start + length * np.array([np.cos(angle), np.sin(angle)])])
        cv2.polylines(canvas, [points.astype(np.int32)], False, int(rng.integers(256)), thickness)
    return canvas / 255


def _draw_stars(grid: _Grid, rng: Generator) -> Array:
    canvas, star_count = np.zeros(grid.u.shape), int(rng.integers(30, 500))
    canvas[*rng.integers(len(canvas), size=(2, star_count))] = 1 + rng.pareto(1.2, star_count)
    sigma = _SUPERSAMPLING * rng.uniform(0.5, 1)
    return np.minimum(cv2.GaussianBlur(canvas, (0, 0), sigma) * sigma**2, 1)


PATTERNS: dict[str, Callable[[_Grid, Generator], Array]] = {
    "barcode": _draw_barcode,
    "qr-code": _draw_qr_code,
    "stripes": _draw_stripes,
    "sinusoid": _draw_sinusoid,
    "blinds": _draw_blinds,
    "checkerboard": _draw_checkerboard,
    "halftone": _draw_halftone,
    "weave": _draw_weave,
    "plaid": _draw_plaid,
    "bricks": _draw_bricks,
    "fence": _draw_fence,
    "text": _draw_text,
    "line-art": _draw_line_art,
    "fur": _draw_fur,
    "stars": _draw_stars,
}
"""Functions that return a value in 0..1 for each sample of a grid, by name."""


def draw_pattern(name: str, seed: int, size: int, angle: float = 0.0) -> Array:
    """Return the antialiased `size`×`size` float image of one of `PATTERNS`, in 0..1.

    `seed` selects its period and proportions. `angle`, in degrees, rotates the patterns that are
    defined on a lattice.
    """
    x = (np.arange(size * _SUPERSAMPLING, dtype=np.float32) + 0.5) / _SUPERSAMPLING - size // 2
    cosine, sine = np.float32([np.cos(np.radians(angle)), np.sin(np.radians(angle))])
    grid = _Grid(cosine * x + sine * x[:, None], cosine * x[:, None] - sine * x)
    samples = PATTERNS[name](grid, np.random.default_rng(seed)).astype(np.float32)
    return cv2.resize(samples, (size, size), interpolation=cv2.INTER_AREA).astype(np.float64)


def sample_pattern(name: str, seed: int, max_size: int = 400) -> Array:
    """Return a uint8 image of one of `PATTERNS`, with a random side of 128 to `max_size` px.

    By `seed` modulo 4, it is an axis-aligned graphic at full contrast; rotated, at a random
    contrast; also with a sharp lens's blur and noise; or also compressed as JPEG.
    """
    rng, variant = np.random.default_rng([seed, *name.encode()]), seed % 4
    angle = rng.uniform(0, 180) if variant else 90 * rng.integers(2)
    image = draw_pattern(name, seed, int(rng.integers(128, max_size + 1)), angle)
    if variant >= 1:
        black, white = rng.uniform((0, 0.6), (0.3, 1))
        image = black + (white - black) * image
    if variant < 2:
        return add_noise(image, 0, seed)
    image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 0.7))
    pixels = add_noise(image, rng.uniform(0.002, 0.02), seed)
    return compress_jpeg(pixels, int(rng.integers(60, 96))) if variant == 3 else pixels
