"""What text, images and PDFs cost."""

import base64
import io
import re
from bisect import bisect_right
from functools import lru_cache
from math import ceil, sqrt

from PIL import Image
from rs_bpe.bpe import openai

from .apis import MESSAGES
from .models import claude, gpt

ASSUMED_IMAGE_SIZE = (1024, 1024)
TOKENS_PER_PDF_PAGE = 2500

_tokenizer = openai.o200k_base()


def _count(text):
    # The tokenizer takes UTF-8, which has no lone surrogates.
    return _tokenizer.count(text.encode(errors="replace").decode())


text_tokens = lru_cache(maxsize=32_768)(_count)


def cut_to_tokens(text, limit):
    return text[: bisect_right(range(1, len(text) + 1), limit, key=lambda end: _count(text[:end]))]


def inline_data(part):
    """The base64 in an image or file part of any API, or None if the part only points to its content."""
    if "source" in part:
        return part["source"].get("data")
    holder = part.get("image_url") or part.get("file") or part
    url = holder if isinstance(holder, str) else holder.get("url") or holder.get("file_data") or ""
    return url.partition(",")[2] if url.startswith("data:") else None


@lru_cache(maxsize=256)
def image_size(data):
    """None if `data` is not an image."""
    try:
        return Image.open(io.BytesIO(base64.b64decode(data))).size
    except (OSError, ValueError):
        return None


def pdf_tokens(part):
    pages = re.findall(rb"/Type\s*/Page\b", base64.b64decode(inline_data(part) or ""))
    return TOKENS_PER_PDF_PAGE * max(1, len(pages))


def image_tokens(part, api, model):
    data = inline_data(part)
    size = (data and image_size(data)) or ASSUMED_IMAGE_SIZE
    if api == MESSAGES:
        high_resolution = claude(model) and claude(model).version >= (4, 7)
        edge, most = (2576, 4784) if high_resolution else (1568, 1568)
        return _patches(_shrunk(size, edge / max(size)), 28, most)
    detail = (part["image_url"] if part["type"] == "image_url" else part).get("detail") or "auto"
    version = gpt(model).version if gpt(model) else (4, 0)
    if model.startswith("gpt-4.1-mini"):
        return ceil(1.62 * _patches(size, 32, 1536))
    if version >= (5, 2):
        original = detail == "original" or (detail == "auto" and version >= (5, 5))
        most = 256 if detail == "low" else 2500 if not original else 30_000 if version >= (5, 6) else 10_000
        return ceil(1.2 * _patches(size, 32, most))
    base, per_tile = (2833, 5667) if model.startswith("gpt-4o-mini") else (70, 140) if version >= (5, 0) else (85, 170)
    if detail == "low":
        return base
    return base + per_tile * _squares(_shrunk(size, min(2048 / max(size), 768 / min(size))), 512)


def _shrunk(size, scale):
    return tuple(max(1, round(side * min(1, scale))) for side in size)


def _squares(size, side):
    return ceil(size[0] / side) * ceil(size[1] / side)


def _patches(size, side, most):
    return min(most, _squares(_shrunk(size, side * sqrt(most / (size[0] * size[1]))), side))
