"""Reading a streamed reply while it is passed on."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from onward.core.jsontext import Json
from onward.core.limits import check_answer_size
from onward.models.http import HttpReply
from onward.wire.base import Wire
from onward.wire.errors import Fault, classify
from onward.wire.sse import EventDecoder

OnWhole = Callable[[Json], Awaitable[None]]


class StreamedReply:
    """Calls `on_whole` once with the reply's body, unless the stream fails or is abandoned.

    If the stream cannot be read, `on_unreadable` is told and the rest is passed on unread.
    """

    def __init__(
        self, wire: Wire, reply: HttpReply, on_whole: OnWhole, on_unreadable: Callable[[Exception], None]
    ) -> None:
        self._on_unreadable = on_unreadable
        self._is_readable = True
        self._reply = reply
        self._on_whole: OnWhole | None = on_whole
        self._decoder = EventDecoder()
        self.reader = wire.stream_reader()
        self._usage_follows = wire.usage_follows_last_event
        self._held: list[bytes] = []
        self._size_bytes = 0

    async def open(self) -> tuple[HttpReply, Fault | None]:
        """Hold back the opening events until it is clear whether an answer or an error follows."""
        reader = self.reader
        try:
            while not (reader.started or reader.finished or reader.error) and (chunk := await self._next()) is not None:
                self._held.append(chunk)
                if not self._is_readable:
                    break
        except BaseException:
            await self._reply.close()
            raise
        fault = classify(200, reader.error) if reader.error and not reader.started else None
        return replace(self._reply, chunks=self._chunks(), close=self._close), fault

    async def _next(self) -> bytes | None:
        chunk = await anext(self._reply.chunks, None)
        self._size_bytes += len(chunk or b"")
        check_answer_size(self._size_bytes)
        with self._guarded():
            for event in self._decoder.feed(chunk or b"") if self._is_readable else ():
                self.reader.feed(event)
        # Before the last event goes out, since the client may send its next request at once.
        if chunk is None or not self._usage_follows or chunk.rstrip().endswith(b"[DONE]"):
            await self._finish()
        return chunk

    async def _chunks(self) -> AsyncIterator[bytes]:
        for held in self._held:
            yield held
        while (chunk := await self._next()) is not None:
            yield chunk

    async def _close(self) -> None:
        try:
            await self._finish()
        finally:
            await self._reply.close()

    async def _finish(self) -> None:
        if self._on_whole and self.reader.finished and not self.reader.error:
            on_whole, self._on_whole = self._on_whole, None
            with self._guarded():
                await on_whole(self.reader.body())

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._is_readable, self._on_whole = False, None
            self._on_unreadable(error)
