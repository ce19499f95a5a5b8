"""All suites and peers, by the names that `benchmarks.quality` accepts."""

from benchmarks.suites import (
    camera_faults,
    deblur,
    inpaint,
    real_captures,
    scattering,
    sharp_images,
    super_resolution,
)

SUITES = (
    deblur.SUITES
    | camera_faults.SUITES
    | real_captures.SUITES
    | sharp_images.SUITES
    | inpaint.SUITES
    | super_resolution.SUITES
    | scattering.SUITES
)
PEERS = deblur.PEERS | inpaint.PEERS | super_resolution.PEERS | scattering.PEERS
