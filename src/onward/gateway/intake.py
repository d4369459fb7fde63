"""Taking requests in: how many at once, how large, and how slowly."""

import asyncio
import sys
from contextlib import ExitStack, suppress

from aiohttp import web

from onward.gateway.errors import RefusedError
from onward.threads import in_thread

MAX_REQUESTS = 1_000
MAX_BODY_BYTES = 128 * 2**20
MAX_HELD_BYTES = 1_024 * 2**20
SILENCE_SECONDS = 60
UPLOAD_SECONDS = 600

_FILES_PER_REQUEST = 4
_LARGE_BODY_BYTES = 16 * 2**20
_ENCODINGS = ("identity", "gzip", "deflate", "br", "zstd")
_TRY_LATER = "Try again in a moment, or spread the clients over more gateways."


class Intake:
    """The requests under way, and the size of each one's body. Both count until the answer has ended."""

    def __init__(self) -> None:
        self._sizes: dict[int, int] = {}
        self._held_bytes = 0

    async def read(self, request: web.BaseRequest, held: ExitStack) -> bytes:
        """Return a request's body, decompressed. It keeps its place until `held` is closed."""
        if len(self._sizes) >= MAX_REQUESTS:
            raise RefusedError(503, f"The gateway is at its limit of {MAX_REQUESTS:,} requests at once. {_TRY_LATER}")
        self._sizes[id(request)] = 0
        held.callback(self._release, request)
        if request.headers.get("content-encoding", "identity").lower() not in _ENCODINGS:
            raise RefusedError(415, f"The body's Content-Encoding must be one of {', '.join(_ENCODINGS)}.")
        _check_size(request.content_length or 0)
        if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            chunks = await self._chunks(request)
        except web.RequestPayloadError:
            raise RefusedError(400, "The body is cut short or does not match its Content-Encoding.") from None
        except TimeoutError:
            raise RefusedError(
                408,
                f"The body must arrive within {UPLOAD_SECONDS} seconds, with no pause over {SILENCE_SECONDS}. "
                "Check the connection and the Content-Length, and send it again.",
            ) from None
        # Joining lets other threads run, and the largest bodies take tens of milliseconds.
        return await in_thread(b"".join, chunks) if self._sizes[id(request)] > _LARGE_BODY_BYTES else b"".join(chunks)

    async def _chunks(self, request: web.BaseRequest) -> list[bytes]:
        chunks, now = [], asyncio.get_running_loop().time
        deadline = now() + UPLOAD_SECONDS
        async with asyncio.timeout(SILENCE_SECONDS) as patience:
            # Unlike `request.read`, small reads never inflate more of a compressed body than is wanted.
            async for chunk in request.content.iter_any():
                self._hold(request, len(chunk))
                chunks.append(chunk)
                patience.reschedule(min(now() + SILENCE_SECONDS, deadline))
        return chunks

    def _hold(self, request: web.BaseRequest, size_bytes: int) -> None:
        _check_size(self._sizes[id(request)] + size_bytes)
        if self._held_bytes + size_bytes > MAX_HELD_BYTES:
            raise RefusedError(
                503, f"The requests under way are at the gateway's limit of {MAX_HELD_BYTES >> 20:,} MB. {_TRY_LATER}"
            )
        self._sizes[id(request)] += size_bytes
        self._held_bytes += size_bytes

    def _release(self, request: web.BaseRequest) -> None:
        self._held_bytes -= self._sizes.pop(id(request))


def allow_enough_files() -> None:
    """A request holds two sockets, and a shell may allow as few as 256 open files."""
    if sys.platform != "win32":
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _FILES_PER_REQUEST * MAX_REQUESTS
        if 0 <= allowed < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if most < 0 else min(wanted, most), most))


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BODY_BYTES:
        raise RefusedError(
            413, f"The body is over the gateway's limit of {MAX_BODY_BYTES >> 20} MB. Send fewer attachments."
        )
