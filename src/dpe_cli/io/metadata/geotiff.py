"""GeoTIFF and GDAL tags, which relate raster coordinates to positions on the ground."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from dpe_cli.imaging.image import Array
from dpe_cli.io.metadata.geometry import PixelTransform
from dpe_cli.io.metadata.ifd import ASCII, DOUBLE, SHORT, Directory, Entry, TiffLayout

type GeoTags = Mapping[int, Array]
"""The values of each tag: float64, uint16 or, for text, uint8."""

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _RPC = 33550, 33922, 34264, 50844
_KEY_DIRECTORY, _DOUBLE_PARAMETERS, _ASCII_PARAMETERS = 34735, 34736, 34737
GDAL_METADATA, GDAL_NO_DATA = 42112, 42113

_FIELD_TYPES = {
    **dict.fromkeys((_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _RPC, _DOUBLE_PARAMETERS), DOUBLE),
    **dict.fromkeys((_ASCII_PARAMETERS, GDAL_METADATA, GDAL_NO_DATA), ASCII),
    _KEY_DIRECTORY: SHORT,
}
_DTYPES: dict[int, np.dtype[Any]] = {
    DOUBLE: np.dtype(np.float64),
    SHORT: np.dtype(np.uint16),
    ASCII: np.dtype(np.uint8),
}

_PIXEL_IS_POINT_KEY = (1025, 0, 1, 2)
"""The key by which raster coordinates start at the center of the first pixel, not its corner."""

_RPC_VALUE_COUNT = 92
_STATISTICS_PATTERN = re.compile(rb'\s*<Item name="STATISTICS_[^<]*</Item>')


def read_tags(directory: Directory, layout: TiffLayout) -> GeoTags:
    """Return the tags of `directory`, without the band statistics, which restoration changes."""
    tags = {}
    for tag, field_type in _FIELD_TYPES.items():
        if isinstance(entry := directory.get(tag), Entry):
            if tag == GDAL_METADATA:
                entry = entry._replace(data=_STATISTICS_PATTERN.sub(b"", entry.data))
            values = list(entry.data) if field_type == ASCII else layout.decode_values(entry)
            tags[tag] = np.array(values).astype(_DTYPES[field_type])
    return tags


def encode_tags(tags: GeoTags, layout: TiffLayout) -> Directory:
    """Return `tags` as the entries of a file with `layout`."""
    return {
        tag: Entry(
            _FIELD_TYPES[tag],
            values.size,
            values.astype(values.dtype.newbyteorder(layout.byte_order)).tobytes(),
        )
        for tag, values in tags.items()
    }


def update_geometry(tags: GeoTags, transform: PixelTransform) -> GeoTags:
    """Return tags by which each ground position stays with the pixels that show it."""
    updated = dict(tags)
    keys = _split_rows(tags.get(_KEY_DIRECTORY), 4)
    is_point = _PIXEL_IS_POINT_KEY in map(tuple, keys.tolist())
    raster_matrix = _compute_raster_matrix(transform, origin=0.5 if is_point else 0)
    tie_points = _split_rows(tags.get(_TIE_POINTS), 6)
    if (model_matrix := _get_model_matrix(tags)) is not None:
        model_matrix = model_matrix @ np.linalg.inv(raster_matrix)
        if _PIXEL_SCALE in tags and transform.orientation == 1:
            updated[_PIXEL_SCALE] = np.diag(model_matrix)[:3] * (1, -1, 1)
            updated[_TIE_POINTS] = np.append(np.zeros(3), model_matrix[:3, 3])
        else:
            updated = {tag: tags[tag] for tag in tags.keys() - {_PIXEL_SCALE, _TIE_POINTS}}
            updated[_TRANSFORMATION] = model_matrix.ravel()
    elif len(tie_points):
        raster_points = tie_points[:, :3] @ raster_matrix[:3, :3].T + raster_matrix[:3, 3]
        updated[_TIE_POINTS] = np.hstack([raster_points, tie_points[:, 3:]]).ravel()
    elif _PIXEL_SCALE in tags:
        updated[_PIXEL_SCALE] = np.append(tags[_PIXEL_SCALE][:2] / transform.scale, 0)
    if len(tags.get(_RPC, ())) == _RPC_VALUE_COUNT:
        updated[_RPC] = _transform_rpc(tags[_RPC], transform)
    return updated


def _split_rows(values: Array | None, row_size: int) -> Array:
    values = np.empty(0) if values is None else values
    return values[: len(values) // row_size * row_size].reshape(-1, row_size)


def _compute_raster_matrix(transform: PixelTransform, origin: float) -> Array:
    """Return `transform` as a 4×4 matrix, for coordinates whose zero is at `origin` px."""
    points = [transform.map_point(x + origin, y + origin) for x, y in ((0, 0), (1, 0), (0, 1))]
    matrix = np.eye(4)
    matrix[:2, :2] = np.subtract(points[1:], points[0]).T
    matrix[:2, 3] = np.subtract(points[0], origin)
    return matrix


def _get_model_matrix(tags: GeoTags) -> Array | None:
    """Return the 4×4 map from raster to model coordinates, or None if there is no affine one."""
    pixel_scale, tie_points = tags.get(_PIXEL_SCALE), _split_rows(tags.get(_TIE_POINTS), 6)
    if (
        pixel_scale is not None
        and len(pixel_scale) > 1
        and pixel_scale[:2].all()
        and len(tie_points)
    ):
        matrix = np.diag([*np.append(pixel_scale, 0)[:3] * (1, -1, 1), 1])
        matrix[:3, 3] = tie_points[0, 3:] - matrix[:3, :3] @ tie_points[0, :3]
        return matrix
    rows = _split_rows(tags.get(_TRANSFORMATION), 4)
    return rows if len(rows) == 4 else None


def _transform_rpc(coefficients: Array, transform: PixelTransform) -> Array:
    """Transform a rational polynomial camera model, whose coordinates are pixel centers."""
    matrix = _compute_raster_matrix(transform, origin=0.5)
    updated = coefficients.copy()
    # The indexes of the sample's and the line's offset and scale, then their two polynomials.
    offsets, scales, line, sample = [3, 2], [8, 7], slice(12, 52), slice(52, 92)
    updated[offsets] = matrix[:2, :2] @ coefficients[offsets] + matrix[:2, 3]
    updated[scales] = matrix[:2, :2] @ coefficients[scales]
    if transform.is_transposed:
        updated[line], updated[sample] = coefficients[sample], coefficients[line]
    return updated
