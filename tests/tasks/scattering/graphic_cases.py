"""Random graphics of each kind that dehaze and underwater must not change, as H×W×3 uint8."""

import string

import cv2
import numpy as np
from matplotlib import style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont
from skimage import data


def sample_text(rng, length):
    return "".join(rng.choice(list(string.ascii_lowercase + " " * 5), length))


def sample_color(rng, low=0, high=256):
    return tuple(rng.integers(low, high, 3).tolist())


def draw_document(rng, paper=(255, 255, 255), ink=(0, 0, 0)):
    width = int(rng.choice([400, 800, 1240]))
    image = Image.new("RGB", (width, int(width * rng.uniform(0.7, 1.4))), paper)
    font_size, margin = max(width / rng.uniform(25, 75), 9), width * rng.uniform(0, 0.1)
    bottom = image.height * rng.choice([0.3, 0.9, 1])
    for top in np.arange(margin, bottom, font_size * rng.uniform(1.2, 1.8)):
        text = sample_text(rng, int(2 * (width - 2 * margin) / font_size))
        ImageDraw.Draw(image).text((margin, top), text, ink, font_size=font_size)
    return np.array(image)


def draw_scanned_document(rng):
    """Return a page with tinted paper, rotation, blur, uneven lighting and noise."""
    paper = (rng.uniform(200, 250) - rng.uniform([0, 0, 5], [0, 8, 35])).astype(int)
    page = draw_document(rng, tuple(paper.tolist()), (int(rng.uniform(10, 100)),) * 3)
    size = page.shape[1::-1]
    rotation = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 1), 1)
    page = cv2.warpAffine(page, rotation, size, borderMode=cv2.BORDER_REPLICATE)
    lighting = cv2.resize(rng.normal(1, 0.03, (3, 3)), size, interpolation=cv2.INTER_CUBIC)
    page = cv2.GaussianBlur(page, None, rng.uniform(0.4, 0.9)) * lighting[..., None]
    noise = rng.normal(0, rng.uniform(1, 6), (*lighting.shape, 1))
    return (page + noise).clip(0, 255).astype(np.uint8)


def draw_chart(rng):
    with style.context(rng.choice(["default", "ggplot", "dark_background", "bmh"])):
        figure = Figure(dpi=rng.choice([60, 100, 200]))
        axes = figure.subplots()
        match rng.integers(5):
            case 0:
                axes.plot(rng.normal(size=(80, 3)).cumsum(axis=0))
            case 1:
                axes.bar(range(7), rng.random(7))
            case 2:
                axes.scatter(*rng.normal(size=(2, 500)), alpha=0.4)
            case 3:
                axes.imshow(rng.random((8, 8)), cmap="Blues")
            case _:
                axes.stackplot(range(20), rng.random((4, 20)), alpha=0.4)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3].copy()


def draw_screenshot(rng):
    """Return a light or dark window with panels of text, and in half of the cases a photo."""
    level = int(rng.choice([40, 240]))
    image = Image.new("RGB", (1280, 720), (level,) * 3)
    canvas, font = ImageDraw.Draw(image), ImageFont.load_default(rng.uniform(12, 22))
    canvas.rectangle((0, 0, 1280, 50), sample_color(rng))
    for left, top in rng.integers([1080, 620], size=(8, 2)).tolist():
        box = (left, top, left + rng.integers(150, 500), top + rng.integers(60, 300))
        canvas.rounded_rectangle(box, 8, (level + 15,) * 3, (level - 30,) * 3)
        text = "\n".join(sample_text(rng, 30) for _ in range(rng.integers(1, 6)))
        canvas.text((left + 10, top + 10), text, (280 - level,) * 3, font)
    if rng.random() < 0.5:
        image.paste(Image.fromarray(data.chelsea()), (400, 240))
    return np.array(image)


def draw_logo(rng):
    side, min_level = int(rng.choice([256, 512, 1200])), int(rng.choice([0, 150]))
    background = (255, 255, 255) if rng.random() < 0.5 else sample_color(rng, 200)
    image = Image.new("RGB", (side, side), background)
    canvas = ImageDraw.Draw(image)
    for corner in rng.uniform(0.1, 0.5, (rng.integers(1, 6), 2)) * side:
        box = [*corner, *(corner + rng.uniform(0.1, 0.4, 2) * side)]
        draw_shape = canvas.ellipse if rng.random() < 0.5 else canvas.rectangle
        draw_shape(box, sample_color(rng, min_level, 230))
    position, ink = (0.15 * side, 0.8 * side), sample_color(rng, min_level, 200)
    canvas.text(position, sample_text(rng, 12), ink, font_size=side / 10)
    return np.array(image.reduce(2))


def draw_line_art(rng):
    side, thickness = int(rng.choice([300, 800, 1600])), int(rng.integers(1, 4))
    pixels = np.full((side, side, 3), rng.choice([240, 255]), np.uint8)
    ink = (int(rng.choice([0, 60, 150])),) * 3
    for _ in range(rng.integers(4, 70)):
        box = (rng.uniform(0, side, 2), rng.uniform(0, side / 2, 2), rng.uniform(0, 180))
        cv2.ellipse(pixels, box, ink, thickness, cv2.LINE_AA)
    return pixels


def draw_barcode(rng):
    """Return a linear or a two-dimensional code, with or without a quiet zone."""
    side, module_size = rng.integers(21, 70), rng.choice([1, 2, 4, 8, 16])
    modules = np.broadcast_to(rng.random((rng.choice([1, side]), side)) < 0.5, (side, side))
    modules = np.pad(modules, rng.choice([0, 4]), constant_values=True)
    return np.kron(modules[..., None], np.full((module_size, module_size, 3), 255, np.uint8))


GRAPHIC_FACTORIES = (
    draw_document,
    draw_scanned_document,
    draw_chart,
    draw_screenshot,
    draw_logo,
    draw_line_art,
    draw_barcode,
)
