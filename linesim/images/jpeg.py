"""Detects damaged JPEG data, which libjpeg reports only as a warning and then decodes."""

import re

import simplejpeg

_HARMLESS_MESSAGE = re.compile(
    # Deviations from the standard that lose no data, such as padding in the header or a few bytes
    # of it elsewhere.
    r"bytes before marker 0x(c[0-2]|db|e.|fe)|: \d extraneous bytes"
    r"|unknown JFIF revision|Unknown Adobe color|Invalid SOS parameters"
    # Valid variants that the decoders support, and simplejpeg does not.
    r"|subsampling|data precision|color conversion|lossless"
)


def validate_jpeg(data: bytes) -> None:
    """Raise `ValueError` if `data` has invalid codes, or too few or too many for its dimensions."""
    try:
        # The smallest scale parses all of the data, and skips most of the inverse transform.
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        if not _HARMLESS_MESSAGE.search(str(error)):
            raise
