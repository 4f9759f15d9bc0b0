"""Contact sheets: captioned pictures in a grid."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw

from metaphase.files import staged_file

Panel = tuple[str, np.ndarray]  # a caption, and 8-bit RGB

_CAPTION_PX, _GAP_PX, _LETTER_PX = 16, 4, 6


def draw_sheet(rows: Sequence[Sequence[Panel]], side: int, path: Path) -> None:
    width, height = side + _GAP_PX, side + _CAPTION_PX + _GAP_PX
    sheet = PIL.Image.new("RGB", (max(map(len, rows)) * width, len(rows) * height), "white")
    for row, panels in enumerate(rows):
        for column, (caption, pixels) in enumerate(panels):
            left, top = column * width, row * height
            PIL.ImageDraw.Draw(sheet).text((left + 2, top + 2), caption[-side // _LETTER_PX :], fill="black")
            sheet.paste(PIL.Image.fromarray(pixels).resize((side, side)), (left, top + _CAPTION_PX))
    with staged_file(path) as staged:
        sheet.save(staged)
