"""Work that is done in batches, so that it makes no turn wait."""

from collections.abc import Iterator

from onward.threads import in_thread

INLINE_BYTES = 128 * 1024
BATCH_PASSAGES = 100

Work = Iterator[bool]
"""Each item writes one batch, which is short enough to hold the store's lock for."""


async def finish(work: Work) -> None:
    while await in_thread(next, work, False):
        pass
