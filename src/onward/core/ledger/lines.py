"""Filling a token allowance with lines."""

from collections.abc import Iterable

from onward.core.tokens import estimate_tokens


def cost(line: str) -> int:
    return estimate_tokens(line) + 1


def take(lines: Iterable[str], max_tokens: int) -> list[str]:
    """Return the leading lines that fit, reading no further."""
    taken = []
    for line in lines:
        max_tokens -= cost(line)
        if max_tokens < 0:
            break
        taken.append(line)
    return taken


def level(sizes: Iterable[int], total: int) -> int:
    """Return the largest cap on each size under which all of them fit in `total`."""
    ascending = sorted(sizes)
    for index, size in enumerate(ascending):
        cap = total // (len(ascending) - index)
        if size > cap:
            return max(cap, 0)
        total -= size
    return ascending[-1] if ascending else 0
