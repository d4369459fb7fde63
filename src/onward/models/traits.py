"""What a model's name says about its behaviour."""

import re
from functools import lru_cache
from math import ceil, sqrt

from msgspec import Struct

from onward.core.message import Media

_CLAUDE = re.compile(r"claude-(?:([a-z]+)-)?(\d+)(?:[-.](\d)(?!\d))?")
_GPT = re.compile(r"(?:^|/)gpt-(\d+)(?:\.(\d+))?")
_OPENAI_NAME = re.compile(r"gpt-\d|chatgpt-|o\d(?:-|$)|codex-")
_UNKNOWN_IMAGE_PIXELS = (1200, 1000)
_PDF_PAGE_TOKENS = 2_500
_PDF_PAGE_CHARACTERS = 100_000


class Traits(Struct, frozen=True, kw_only=True):
    """`claude` and `gpt` are versions, or () for another family."""

    name: str
    claude: tuple[int, ...] = ()
    family: str = ""
    gpt: tuple[int, ...] = ()

    @property
    def vendor(self) -> str | None:
        """The built-in provider whose own model name this is."""
        if self.name.startswith("claude-"):
            return "anthropic"
        return "openai" if _OPENAI_NAME.match(self.name) else None

    @property
    def binds_thinking(self) -> bool:
        return self.claude >= ((5, 1) if self.family in ("fable", "mythos") else (5, 5))

    @property
    def tokens_per_estimate(self) -> float:
        """The starting point until a call reports its usage."""
        if not self.claude:
            return 1.0
        return 1.55 if self.claude >= (4, 7) else 1.2

    @property
    def counts_output(self) -> bool:
        """Whether a request is refused when its input and its output cap together pass the window."""
        return self.claude < (4, 5) and self.gpt < (5, 0)

    @property
    def cache_seconds(self) -> int:
        return 1800 if self.gpt >= (5, 6) else 300

    def media_tokens(self, media: Media) -> int:
        """Return an attachment's cost, in the estimator's units."""
        if media.kind == "image":
            tokens = self._image_tokens(media)
        elif media.kind == "pdf":
            tokens = _PDF_PAGE_TOKENS * (media.pages or len(media.source) // _PDF_PAGE_CHARACTERS + 1)
        else:
            tokens = max(len(media.source) // (1_000 if media.kind == "audio" else 20), 500)
        return ceil(tokens / self.tokens_per_estimate)

    def _image_tokens(self, image: Media) -> int:
        width, height = (image.width, image.height) if image.width > 0 < image.height else _UNKNOWN_IMAGE_PIXELS
        if self.claude or not self.gpt:
            edge, most = (2_576, 4_784) if self.claude >= (4, 7) else (1_568, 1_568)
            return _patches(width, height, 28, edge, most)
        if self.gpt >= (5, 2) or (self.gpt >= (4, 1) and re.search("mini|nano", self.name)):
            original = self.gpt >= (5, 5) and image.detail not in ("high", "low")
            most = (30_000 if self.gpt >= (5, 6) else 10_000) if original else 2_500
            return ceil(_patches(width, height, 32, 65_535, most) * (1.2 if self.gpt >= (5, 2) else 1.62))
        base, per_tile = (2_833, 5_667) if "4o-mini" in self.name else (70, 140) if self.gpt >= (5, 0) else (85, 170)
        shrink = min(1, 2_048 / max(width, height), 768 / min(width, height))
        return base + per_tile * ceil(width * shrink / 512) * ceil(height * shrink / 512) * (image.detail != "low")


def _patches(width: int, height: int, patch: int, longest_edge: int, most: int) -> int:
    shrink = min(1, longest_edge / max(width, height), sqrt(most * patch * patch / (width * height)))
    return min(ceil(width * shrink / patch) * ceil(height * shrink / patch), most)


@lru_cache(maxsize=256)
def traits_of(model: str) -> Traits:
    name = model.lower()
    if match := _CLAUDE.search(name):
        return Traits(name=name, claude=(int(match[2]), int(match[3] or 0)), family=match[1] or "")
    if match := _GPT.search(name):
        return Traits(name=name, gpt=(int(match[1]), int(match[2] or 0)))
    return Traits(name=name)
