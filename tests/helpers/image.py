"""What services/Dockerfile declares about the image."""

import re
from pathlib import Path

DOCKERFILE = (Path(__file__).parents[2] / "services/Dockerfile").read_text()
IMAGE_ENVIRONMENT = dict(re.findall(r"^ENV (?!PATH)(\w+)=(.*)", DOCKERFILE, re.MULTILINE))
IMAGE_USER = int(re.search(r"^USER (\d+)", DOCKERFILE, re.MULTILINE)[1])
