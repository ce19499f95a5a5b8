from dataclasses import replace

import numpy as np
import pytest

from dpe_cli.training.camera.sensor import Sensor, ToneCurve, demosaic

TONE_CURVE = ToneCurve(gamma=2.2, toe=0.005)


def create_plain_sensor(noise_level):
    sensor = Sensor.sample(np.random.default_rng(0), TONE_CURVE, noise_level)
    return replace(sensor, chroma_sigma=0, luma_strength=0, sharpening=0)


def sample_gray_noise(sensor):
    return sensor.sample_noise(np.random.default_rng(1), np.full((96, 96, 3), 0.2, np.float32))


@pytest.mark.parametrize("seed", range(6))
def test_tone_curve_keeps_its_endpoints_and_is_invertible(seed):
    tone_curve = ToneCurve.sample(np.random.default_rng(seed))
    ramp = np.linspace(0, 1, 64, dtype=np.float32)[None]
    encoded = tone_curve.encode(ramp)
    assert encoded[0, [0, -1]] == pytest.approx([0, 1], abs=1e-5)
    assert tone_curve.decode(encoded) == pytest.approx(ramp, abs=1e-5)


@pytest.mark.parametrize("is_adaptive", [False, True])
def test_demosaic_recovers_a_constant_color(is_adaptive):
    mosaic = np.tile(np.array([[0.7, 0.4], [0.4, 0.1]], np.float32), (6, 6))[:11]
    expected = np.broadcast_to([0.7, 0.4, 0.1], (11, 12, 3))
    assert demosaic(mosaic, is_adaptive) == pytest.approx(expected, abs=1e-6)


def test_only_adaptive_demosaic_recovers_a_gray_edge():
    edge = np.zeros((12, 12), np.float32)
    edge[:, 5:] = 1
    assert np.abs(demosaic(edge, is_adaptive=True) - edge[..., None]).max() < 1e-6
    assert np.abs(demosaic(edge, is_adaptive=False) - edge[..., None]).max() > 0.1


def test_noiseless_sensor_adds_no_aliasing():
    rng = np.random.default_rng(0)
    radiance = rng.random((31, 40, 3), dtype=np.float32)
    assert not create_plain_sensor(0).sample_noise(rng, radiance).any()


def test_noise_is_proportional_to_noise_level():
    low, high = (sample_gray_noise(create_plain_sensor(level)).std() for level in (0.01, 0.02))
    assert 0.005 < low < 0.025
    assert high == pytest.approx(2 * low, rel=0.05)


def test_chroma_denoiser_reduces_color_noise():
    plain = create_plain_sensor(0.02)
    before, after = (
        np.diff(sample_gray_noise(sensor), axis=2).std()
        for sensor in (plain, replace(plain, chroma_sigma=3, chroma_strength=1))
    )
    assert after < before / 2
