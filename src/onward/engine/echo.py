"""Recognising a view that comes back as history, as it does from a loop that keeps what `prepare` returned."""

from typing import Any

from onward.core.view import View
from onward.engine.snapshots import differences, plain


class Echo:
    def __init__(self, view: View, originals: list[Any]) -> None:
        self._writer = view.audience.writer
        self._shown = view.shown.copy()
        self._payloads = view.payloads.copy()
        self._originals = originals.copy()
        self._cut = view.state.cut
        pairs = enumerate(zip(view.shown, view.branch.messages, strict=False))
        self._telltale = next((i for i, (shown, own) in pairs if shown.message.fingerprint != own.fingerprint), None)

    def unfold(self, history: list[Any]) -> list[Any]:
        """Put the originals back if this history continues from the view; otherwise return it as it is."""
        telltale = self._telltale
        if telltale is None or telltale >= len(history) or history[telltale] == self._originals[telltale]:
            return history
        matched = min(len(history), len(self._shown))
        for index in differences(history, self._payloads):
            if self._writer.read(plain(history[index])).fingerprint != self._shown[index].message.fingerprint:
                matched = index
                break
        if matched <= telltale:
            return history
        unfolded = self._originals[: max(self._cut, *(shown.position + 1 for shown in self._shown[:matched]))]
        for shown, given in zip(self._shown[:matched], history, strict=False):
            if shown.is_original:
                unfolded[shown.position] = given  # Its cache marks may have moved.
        return unfolded + history[matched:]
