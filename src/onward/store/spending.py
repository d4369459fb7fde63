"""What the logged model calls consumed, by local day and agent."""

from datetime import date

from msgspec import Struct

from onward.core.keys import key_prefix
from onward.store.sessions import OF_AGENT
from onward.store.sqlite import Store

# A fork or an import copies entries unchanged, and a copy of a call was not paid for again.
_QUERY = f"""
    WITH paid AS (
        SELECT min(session) AS session, type, CAST(entry AS TEXT) AS call FROM entries
        WHERE type IN ('call', 'housekeeping') GROUP BY entry
    )
    SELECT
        date(json_extract(call, '$.at'), 'unixepoch', 'localtime') AS day,
        substr(key, 7, instr(substr(key, 7), ':') - 1) AS agent,
        CASE type WHEN 'call' THEN 'conversation' ELSE type END AS purpose,
        count(*),
        sum(ifnull(json_extract(call, '$.usage.input_tokens'), 0)),
        sum(ifnull(json_extract(call, '$.usage.output_tokens'), 0)),
        sum(ifnull(json_extract(call, '$.usage.cache_read_tokens'), 0)),
        sum(ifnull(json_extract(call, '$.usage.cache_write_tokens'), 0)),
        total(json_extract(call, '$.cost_usd')),
        sum(json_extract(call, '$.cost_usd') IS NULL)
    FROM paid JOIN sessions ON sessions.id = session
    WHERE json_extract(call, '$.rejected') IS NOT 1 AND day >= :since AND {OF_AGENT}
    GROUP BY day, agent, purpose ORDER BY day, agent, purpose
"""


class Spend(Struct, frozen=True, rename="camel"):
    """`cost_usd` leaves out the `unpriced_calls`, for which no price or no usage was known."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float = 0.0
    unpriced_calls: int = 0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(*(getattr(self, name) + getattr(other, name) for name in self.__struct_fields__))


class DailySpend(Struct, kw_only=True):
    day: str
    agent: str
    conversation: Spend = Spend()
    housekeeping: Spend = Spend()


def daily_spending(store: Store, agent: str | None, since: date) -> list[DailySpend]:
    days: dict[tuple[str, str], DailySpend] = {}
    with store.connection() as db:
        for day, owner, purpose, *figures in db.execute(_QUERY, {"prefix": key_prefix(agent), "since": str(since)}):
            setattr(days.setdefault((day, owner), DailySpend(day=day, agent=owner)), purpose, Spend(*figures))
    return list(days.values())
