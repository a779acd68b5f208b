"""The two digit sets that need no download."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Part = tuple[np.ndarray, np.ndarray]  # uint8 images, and the digit that each shows

_FONTS = ("DejaVuSans", "DejaVuSerif", "STIXGeneral", "cmb10", "cmr10", "cmss10", "cmtt10", "cmti10")
_SIDE = 32


def printed() -> Part:
    """Digits from the fonts that matplotlib ships, each in several weights and widths."""
    import matplotlib

    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    files = [file for file in sorted(folder.glob("*.ttf")) if file.stem.startswith(_FONTS)]
    fonts = [ImageFont.truetype(file, 64) for file in files if "Display" not in file.stem]  # those have no digits
    glyphs = [(_glyph(str(digit), font, weight), digit) for font in fonts for weight in range(4) for digit in range(10)]
    drawn = [(_framed(glyph, stretch), digit) for glyph, digit in glyphs for stretch in (0.8, 1.0, 1.2)]
    return np.stack([image for image, _ in drawn]), np.array([digit for _, digit in drawn])


def handwritten() -> Part:
    """The UCI digits of Alpaydin and Kaynak, as scikit-learn ships them: 8 × 8, in 17 shades."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return (digits.images * (255 / 16)).round().astype(np.uint8), digits.target


def _glyph(text: str, font: ImageFont.FreeTypeFont, weight: int) -> Image.Image:
    canvas = Image.new("L", (128, 128))
    ImageDraw.Draw(canvas).text((32, 16), text, fill=255, font=font, stroke_width=weight)
    return canvas.crop(canvas.getbbox())


def _framed(glyph: Image.Image, stretch: float) -> np.ndarray:
    height = _SIDE - 4
    width = min(_SIDE, round(height * stretch * glyph.width / glyph.height))
    frame = Image.new("L", (_SIDE, _SIDE))
    frame.paste(glyph.resize((width, height), Image.Resampling.BILINEAR), ((_SIDE - width) // 2, 2))
    return np.asarray(frame)
