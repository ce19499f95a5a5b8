"""Coordinates in metadata refer to the same content after orientation and upscaling."""

import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from PIL import Image
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from dpe_cli.io.formats import PNG, TIFF
from dpe_cli.io.images import decode_image, encode_image
from tests.io.encoding import encode_with_pillow

SCALE = 3
PIXELS = np.zeros((20, 40), np.uint8)
PIXELS[2:5, 8:13] = 255
"""The subject has its center at (10.5, 3.5), and a size of 5×3 px."""

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "MPReg": "http://ns.microsoft.com/photo/1.2/t/Region#",
    **{name: f"urn:{name}" for name in ("rs", "area", "dim", "iptc", "exif", "tiff", "GPano")},
}

for_each_orientation = pytest.mark.parametrize("orientation", range(1, 9))


def create_packet(properties):
    namespaces = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    return (
        f"<rdf:RDF {namespaces}><rdf:Description>{properties}</rdf:Description></rdf:RDF>".encode()
    )


def upscale_file(content, image_format=PNG):
    image_file = decode_image(content)
    pixels = image_file.pixels.repeat(SCALE, axis=0).repeat(SCALE, axis=1)
    return encode_image(image_file.with_pixels(pixels), image_format)[0]


def upscale_with_xmp(properties, orientation=None):
    """Return the output as a Pillow image, and the numbers in its XMP by local name."""
    exif = Image.Exif()
    exif.update({Tag.Orientation: orientation} if orientation else {})
    content = encode_with_pillow(
        PIXELS, "WEBP", lossless=True, exif=exif, xmp=create_packet(properties)
    )
    output, values = Image.open(io.BytesIO(upscale_file(content))), {}
    for element in ElementTree.fromstring(output.info["xmp"]).iter():
        for name, text in [(element.tag, element.text or ""), *element.attrib.items()]:
            numbers = map(float, re.findall(r"[\d.]+", text))
            values.setdefault(name.partition("}")[2], []).extend(numbers)
    return output, values


def locate_subject(image):
    """Return the subject's top left corner, center and size, each as (x, y) in pixels."""
    corner, opposite_corner = np.reshape(image.getbbox(), (2, 2))
    return corner, (corner + opposite_corner) / 2, opposite_corner - corner


@for_each_orientation
@pytest.mark.parametrize(
    "area",
    [
        '<rs:Area area:x="0.2625" area:y="0.175" area:w="0.125" area:h="0.15"/>',
        '<rs:Area rdf:parseType="Resource"><area:h>0.15</area:h><area:unit>normalized</area:unit>'
        "<area:w>0.125</area:w><area:x>0.2625</area:x><area:y>0.175</area:y></rs:Area>",
    ],
    ids=["attributes", "elements"],
)
def test_mwg_region_follows_the_subject(orientation, area):
    dimensions = '<rs:AppliedToDimensions dim:w="40" dim:h="20" dim:unit="pixel"/>'
    output, values = upscale_with_xmp(f"<rs:Regions>{dimensions}{area}</rs:Regions>", orientation)
    _, center, size = locate_subject(output)
    np.testing.assert_allclose(values["x"] + values["y"], center / output.size)
    np.testing.assert_allclose(np.c_[values["w"], values["h"]], [output.size, size / output.size])


def test_region_of_the_displayed_image_is_not_rotated_again():
    fields = '<rs:AppliedToDimensions dim:w="20" dim:h="40"/><rs:Area area:x="0.8" area:y="0.3"/>'
    _, values = upscale_with_xmp(f"<rs:Regions>{fields}</rs:Regions>", orientation=6)
    assert [values[name] for name in "xywh"] == [[0.8], [0.3], [60], [120]]


@for_each_orientation
def test_microsoft_region_follows_the_subject(orientation):
    properties = "<MPReg:Rectangle>0.2, 0.1, 0.125, 0.15</MPReg:Rectangle>"
    output, values = upscale_with_xmp(properties, orientation)
    corner, _, size = locate_subject(output)
    np.testing.assert_allclose(values["Rectangle"], [*corner / output.size, *size / output.size])


@for_each_orientation
def test_iptc_regions_follow_the_subject(orientation):
    boundaries = (
        'iptc:rbUnit="pixel" iptc:rbX="8" iptc:rbY="2" iptc:rbW="5" iptc:rbH="3"/>',
        'iptc:rbUnit="relative" iptc:rbX="0.2625" iptc:rbY="0.175" iptc:rbRx="0.05"/>',
        'iptc:rbUnit="pixel"><rdf:li iptc:rbX="10.5" iptc:rbY="3.5"/></iptc:RegionBoundary>',
    )
    properties = "".join(f"<iptc:RegionBoundary {each}" for each in boundaries)
    output, values = upscale_with_xmp(properties, orientation)
    corner, center, size = locate_subject(output)
    points = np.c_[values["rbX"], values["rbY"]]
    np.testing.assert_allclose(points, [corner, center / output.size, center])
    np.testing.assert_allclose(values["rbW"] + values["rbH"], size)
    assert values["rbRx"][0] * output.width == pytest.approx(2 * SCALE)


@for_each_orientation
def test_subject_area_follows_the_subject(orientation):
    items = "".join(f"<rdf:li>{value}</rdf:li>" for value in (10, 3, 5, 3))
    output, values = upscale_with_xmp(f"<exif:SubjectArea>{items}</exif:SubjectArea>", orientation)
    _, center, size = locate_subject(output)
    expected = [*center.astype(int), *size]
    assert values["li"] == expected
    exif = Image.Exif()
    exif[Tag.Orientation] = orientation
    exif.get_ifd(IFD.Exif)[0x9214] = (10, 3, 5, 3)
    with Image.open(
        io.BytesIO(upscale_file(encode_with_pillow(PIXELS, "PNG", exif=exif)))
    ) as output:
        assert list(output.getexif().get_ifd(IFD.Exif)[0x9214]) == expected


def test_panorama_sizes_are_scaled_and_its_angles_are_not():
    properties = (
        '<rdf:li GPano:FullPanoWidthPixels="80" GPano:PoseHeadingDegrees="9"/>'
        "<GPano:CroppedAreaLeftPixels>7</GPano:CroppedAreaLeftPixels>"
    )
    _, values = upscale_with_xmp(properties)
    assert values["FullPanoWidthPixels"] + values["CroppedAreaLeftPixels"] == [240, 21]
    assert values["PoseHeadingDegrees"] == [9]


def test_xmp_resolutions_are_transposed():
    properties = '<rdf:li exif:FocalPlaneXResolution="10/7" exif:FocalPlaneYResolution="2.5"/>'
    _, values = upscale_with_xmp(properties, orientation=6)
    assert (values["FocalPlaneXResolution"], values["FocalPlaneYResolution"]) == ([7.5], [30, 7])


@pytest.mark.parametrize(
    ("exif_orientation", "expected_size", "expected_orientation"),
    [(None, (120, 60), 6), (6, (60, 120), 1)],
)
def test_xmp_orientation_is_reset_only_if_applied(
    exif_orientation, expected_size, expected_orientation
):
    output, values = upscale_with_xmp("<tiff:Orientation>6</tiff:Orientation>", exif_orientation)
    assert (output.size, values["Orientation"]) == (expected_size, [expected_orientation])


def upscale_geotiff(tags, orientation=1, raster_type=1):
    """Return the output's subject center in raster coordinates, and its tags by code."""
    extra_tags = [
        *(
            (code, "s" if isinstance(values, str) else "d", len(values), values)
            for code, values in tags.items()
        ),
        (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, raster_type)),
        (Tag.Orientation, "H", 1, orientation),
    ]
    tifffile.imwrite(buffer := io.BytesIO(), PIXELS, byteorder=">", extratags=extra_tags)
    with tifffile.TiffFile(io.BytesIO(upscale_file(buffer.getvalue(), TIFF))) as file:
        _, center, _ = locate_subject(Image.fromarray(file.asarray()))
        return center - (raster_type - 1) / 2, {
            tag.code: tag.value for tag in file.pages.first.tags
        }


@for_each_orientation
@pytest.mark.parametrize("raster_type", [1, 2], ids=["pixel is area", "pixel is point"])
@pytest.mark.parametrize(
    "tags",
    [
        {33550: (10, 20, 0), 33922: (1, 1, 0, 5010, 8980, 0)},
        {34264: (10, 0, 0, 5000, 0, -20, 0, 9000, 0, 0, 0, 0, 0, 0, 0, 1)},
    ],
    ids=["pixel scale", "matrix"],
)
def test_subject_keeps_its_ground_position(tags, orientation, raster_type):
    center, output_tags = upscale_geotiff(tags, orientation, raster_type)
    if 34264 in output_tags:
        position = (np.reshape(output_tags[34264], (4, 4)) @ [*center, 0, 1])[:2]
    else:
        tie_point, (x_scale, y_scale, _) = output_tags[33922], output_tags[33550]
        position = (center - tie_point[:2]) * (x_scale, -y_scale) + tie_point[3:5]
    np.testing.assert_allclose(position, (5105, 8930) if raster_type == 1 else (5100, 8940))
    assert output_tags[34735][-1] == raster_type


@for_each_orientation
def test_control_points_and_camera_model_follow_the_subject(orientation):
    # The model's normalized line is 0.5 and its normalized sample is 1, at pixel (10, 3).
    polynomials = np.outer([0.5, 1, 1, 1], np.eye(20)[0]).ravel()
    rpc = (0, 0, 1, 4, 0, 0, 0, 4, 6, 1, 1, 1, *polynomials)
    center, tags = upscale_geotiff({33922: (10.5, 3.5, 0, 7, 8, 9) * 2, 50844: rpc}, orientation)
    np.testing.assert_allclose(np.ravel(tags[33922]), (*center, 0, 7, 8, 9) * 2)
    rpc = tags[50844]
    np.testing.assert_allclose((rpc[3] + rpc[8] * rpc[52], rpc[2] + rpc[7] * rpc[12]), center - 0.5)


def test_gdal_tags_are_kept_without_stale_statistics():
    unit, mean = (
        '<Item name="UNITTYPE">m</Item>',
        '<Item name="STATISTICS_MEAN" sample="0">4</Item>',
    )
    _, tags = upscale_geotiff({42112: f"<GDALMetadata>{mean}{unit}</GDALMetadata>", 42113: "255"})
    assert (tags[42112], tags[42113]) == (f"<GDALMetadata>{unit}</GDALMetadata>", "255")


def test_warning_names_georeferencing_that_the_format_cannot_store():
    tifffile.imwrite(buffer := io.BytesIO(), PIXELS, extratags=[(33550, "d", 3, (1, 1, 0))])
    assert "GeoTIFF" in encode_image(decode_image(buffer.getvalue()), PNG)[1][0]
