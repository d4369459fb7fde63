"""Attachments, measured as far as their data allows. A URL is never fetched."""

import logging
from base64 import b64decode
from io import BytesIO
from typing import Literal

from onward.core.message import Media

Kind = Literal["image", "pdf", "audio", "file"]

PDF_MIME = "application/pdf"

_PORTABLE_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MIME_BY_BASE64_START = {
    "iVBOR": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "UklGR": "image/webp",
    "JVBER": PDF_MIME,
}
# Nearly every image states its size this early, which saves decoding megabytes.
_HEADER_CHARS = 1 << 16
_QUIET = logging.NullHandler()


def from_data(data: str, mime: str = "", *, kind: Kind = "file", detail: str = "auto") -> Media:
    """Describe base64 data. `kind` applies only if the type of the data does not settle it."""
    if mime in ("", "application/octet-stream"):
        mime = next((known for start, known in _MIME_BY_BASE64_START.items() if data.startswith(start)), mime)
    kind = _kind(mime) or kind
    width, height = _image_size(data) if kind == "image" else (0, 0)
    pages = _page_count(data) if kind == "pdf" else 0
    return Media(
        kind=kind, origin="data", source=data, mime=mime, width=width, height=height, pages=pages, detail=detail
    )


def from_url(url: str, kind: Kind, *, detail: str = "auto") -> Media:
    """Describe a link or a data URL."""
    if url.startswith("data:"):
        header, _, data = url.partition(",")
        if header.endswith(";base64"):
            return from_data(data, header.removeprefix("data:").partition(";")[0], kind=kind, detail=detail)
    return Media(kind=kind, origin="url", source=url, detail=detail)


def from_file_id(file_id: str, kind: Kind, *, detail: str = "auto") -> Media:
    return Media(kind=kind, origin="file_id", source=file_id, detail=detail)


def to_url(media: Media) -> str:
    return f"data:{media.mime};base64,{media.source}" if media.origin == "data" else media.source


def is_portable_image(media: Media) -> bool:
    return media.kind == "image" and (media.origin != "data" or media.mime in _PORTABLE_IMAGES)


def placeholder(media: Media) -> str:
    return f"[An attachment ({media.mime or media.kind}) was left out: this format cannot carry it.]"


def _kind(mime: str) -> Kind | None:
    if mime.startswith("image/"):
        return "image"
    if mime.startswith("audio/"):
        return "audio"
    return "pdf" if mime == PDF_MIME else None


def _decode(data: str) -> BytesIO:
    try:
        # Surplus padding is ignored, and missing padding is not.
        return BytesIO(b64decode(data + "=="))
    except ValueError:
        return BytesIO()


def _image_size(data: str) -> tuple[int, int]:
    import imagesize  # type: ignore[import-untyped]

    width, height = imagesize.get(_decode(data[:_HEADER_CHARS]))
    if width <= 0 and len(data) > _HEADER_CHARS:
        width, height = imagesize.get(_decode(data))
    return (width, height) if width > 0 and height > 0 else (0, 0)


def _page_count(data: str) -> int:
    from pypdf import PdfReader

    # With no handler at all, Python prints pypdf's warnings about damaged files.
    logging.getLogger("pypdf").addHandler(_QUIET)
    try:
        return len(PdfReader(_decode(data)).pages)
    except Exception:  # A damaged file can raise nearly anything.
        return 0
