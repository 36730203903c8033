"""Thumbnails, and contact sheets: grids of captioned images."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from linesim.domain.records import Pixels, Sample

_TILE_PX = 160
_CAPTION_PX = 34
_GAP_PX = 8
_BACKGROUND_LEVEL = 245


def create_thumbnail(sample: Sample, max_side_px: int) -> Pixels:
    """Return the crop of `sample` in 8 bits, downscaled if a side exceeds `max_side_px`."""
    image = Image.fromarray((sample.crop >> (sample.bit_depth - 8)).clip(0, 255).astype(np.uint8))
    image.thumbnail((max_side_px, max_side_px), Image.Resampling.BOX)
    return np.asarray(image)


def render_contact_sheet(tiles: Sequence[tuple[Pixels, int, str]], columns: int = 6) -> Pixels:
    """Render a grid of `tiles`: an image, its bit depth and a caption of up to two lines."""
    columns = min(columns, len(tiles))
    stride_x, stride_y = _TILE_PX + _GAP_PX, _TILE_PX + _CAPTION_PX + _GAP_PX
    size = columns * stride_x + _GAP_PX, -(-len(tiles) // columns) * stride_y + _GAP_PX
    sheet, font = Image.new("L", size, _BACKGROUND_LEVEL), ImageFont.load_default(size=12)
    for index, (pixels, bit_depth, caption) in enumerate(tiles):
        image = Image.fromarray((pixels >> (bit_depth - 8)).astype(np.uint8))
        scale = _TILE_PX / max(image.size)
        resampling = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX
        image = image.resize([max(round(side * scale), 1) for side in image.size], resampling)
        tile = Image.new("L", (_TILE_PX, _TILE_PX + _CAPTION_PX), _BACKGROUND_LEVEL)
        tile.paste(image, ((_TILE_PX - image.width) // 2, (_TILE_PX - image.height) // 2))
        ImageDraw.Draw(tile).multiline_text((0, _TILE_PX + 2), caption, fill=0, font=font)
        row, column = divmod(index, columns)
        sheet.paste(tile, (_GAP_PX + column * stride_x, _GAP_PX + row * stride_y))
    return np.asarray(sheet)
