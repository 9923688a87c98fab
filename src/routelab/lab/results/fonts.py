"""Fonts for names in any script. Matplotlib's own has no Chinese, Japanese, Korean or Thai."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.text import Text


@cache
def family_with(character: str) -> str | None:
    """An installed font that can draw the character, the default one first."""
    default = font_manager.findfont(font_manager.FontProperties())
    upright = (
        font.fname
        for font in sorted(
            font_manager.fontManager.ttflist, key=lambda font: "Sans" not in font.name
        )
        if font.style == "normal" and font.weight == 400 and "Last" not in font.name
    )
    for path in (default, *upright):
        with suppress(OSError, RuntimeError):  # Removed since it was listed, or only bitmaps.
            font = font_manager.get_font(path)
            if font.scalable and font.get_char_index(ord(character)):
                return font.family_name
    return None


def drawable(text: str) -> str:
    """Write characters that no font has as escapes, since empty boxes make all names look alike."""
    return "".join(
        char if char.isascii() or family_with(char) else ascii(char)[1:-1] for char in text
    )


def fit_fonts(drawing: Artist) -> None:
    for text in drawing.findobj(Text):
        needed = (family_with(char) for char in text.get_text() if not char.isascii())
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *filter(None, needed)])))
