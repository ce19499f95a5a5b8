import numpy as np
import pytest
from PIL import Image

from dpe_cli.errors import DpeError, format_with_flags
from dpe_cli.io.kernels import load_kernel

KERNEL = np.array([[0, 0.5, 0.25], [1, 2.5, 0.75]]) / 5
LEVELS = np.round(KERNEL * 500).astype(np.uint8)


def compute_moments(kernel):
    """Return the mean and covariance of the (row, column) offsets from the kernel's center."""
    offsets = (np.indices(kernel.shape).reshape(2, -1).T - np.array(kernel.shape) // 2).T
    return offsets @ kernel.ravel(), offsets * kernel.ravel() @ offsets.T


@pytest.mark.parametrize("scale", [1, 255, 1e-300, 1e307, -2])
def test_normalization_is_scale_invariant(scale):
    np.testing.assert_allclose(load_kernel(KERNEL * scale), KERNEL)


def test_text_file_is_normalized(tmp_path):
    np.savetxt(tmp_path / "k.txt", KERNEL * 5)
    np.testing.assert_allclose(load_kernel(tmp_path / "k.txt"), KERNEL)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "empty"),
        ("0 0\n0 0", "all zero"),
        ("1 nan", "NaN"),
        ("1 inf", "infinity"),
        ("-2 0 3", "1/3, got 0.2"),
        ("a,b\n1,2", "line 1"),
        ("1 " * 102, "at most 101×101 px, got 102×1"),
    ],
)
def test_error_names_the_option_the_file_and_the_cause(tmp_path, text, expected_message):
    path = tmp_path / "k.csv"
    path.write_text(text)
    with pytest.raises(DpeError, match=rf"^kernel .*k\.csv.*{expected_message}") as raised:
        load_kernel(path)
    assert format_with_flags(raised.value.message).startswith(f"--kernel {path}")


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [(np.ones((2, 3, 4)), r"shape \(2, 3, 4\)"), (np.ones((3, 3), complex), "complex128")],
)
def test_array_must_be_a_real_matrix(values, expected_message):
    with pytest.raises(DpeError, match=f"^kernel must.*{expected_message}"):
        load_kernel(values)


@pytest.mark.parametrize(
    ("filename", "pixels"),
    [
        ("gray.png", LEVELS),
        ("16-bit.PNG", LEVELS.astype(np.uint16) * 200),
        ("float.tif", KERNEL.astype(np.float32)),
        ("rgb.bmp", np.dstack([LEVELS] * 3)),
        ("opaque.png", np.dstack([LEVELS] * 3 + [np.full_like(LEVELS, 255)])),
        ("white stroke.png", np.dstack([np.full_like(LEVELS, 255), LEVELS])),
        ("black stroke.png", np.dstack([0 * LEVELS] * 3 + [LEVELS])),
    ],
)
def test_image_encodings_give_the_same_kernel(tmp_path, filename, pixels):
    Image.fromarray(pixels).save(tmp_path / filename)
    np.testing.assert_allclose(load_kernel(tmp_path / filename), KERNEL, atol=1e-7)


def test_image_with_white_background_is_rejected(tmp_path):
    Image.fromarray(255 - np.pad(LEVELS, 2)).save(tmp_path / "k.png")
    with pytest.raises(DpeError, match="invert"):
        load_kernel(tmp_path / "k.png")


def test_npy_is_read_but_never_unpickled(tmp_path):
    np.save(tmp_path / "k.npy", KERNEL[None].astype(">f4"))
    np.testing.assert_allclose(load_kernel(tmp_path / "k.npy"), KERNEL, atol=1e-7)
    np.save(tmp_path / "k.npy", KERNEL.astype(object))
    with pytest.raises(DpeError, match="NumPy array"):
        load_kernel(tmp_path / "k.npy")


@pytest.mark.parametrize(
    ("formula", "expected_covariance"),
    [
        ("gaussian:2.5", 2.5**2 * np.eye(2)),
        ("Gaussian: 14", 14**2 * np.eye(2)),
        ("disk:12", 12**2 / 4 * np.eye(2)),
        ("motion:31,0", 31**2 / 12 * np.diag([0, 1])),
        ("motion:30, 90", 30**2 / 12 * np.diag([1, 0])),
        # The angle is counterclockwise, so the row index decreases as the column index increases.
        ("motion:40,45", 40**2 / 24 * np.array([[1, -1], [-1, 1]])),
    ],
)
def test_formula_has_zero_mean_and_the_analytic_covariance(formula, expected_covariance):
    mean, covariance = compute_moments(load_kernel(formula))
    np.testing.assert_allclose(mean, 0, atol=1e-9)
    np.testing.assert_allclose(covariance, expected_covariance, rtol=0.04, atol=1e-9)


def test_horizontal_motion_is_a_box_filter():
    np.testing.assert_allclose(load_kernel("motion:5,0"), np.full((1, 5), 0.2), atol=1e-3)


@pytest.mark.parametrize(
    ("formula", "expected_message"),
    [
        ("gaussian:", "gaussian:SIGMA"),
        ("gaussian:0", "SIGMA is out of range"),
        ("disk:-1", "RADIUS is out of range"),
        ("disk:1e9", "RADIUS is out of range"),
        ("disk:60", "got 121×121"),
        ("motion:5", "motion:LENGTH,ANGLE"),
        ("box:3", "no such file"),
    ],
)
def test_invalid_formula_is_rejected(formula, expected_message):
    with pytest.raises(DpeError, match=f"{formula}.*{expected_message}"):
        load_kernel(formula)
