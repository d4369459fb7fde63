"""What a vendor's model name says about the rules that apply to it."""

import re
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Claude:
    family: str
    version: tuple[int, int]

    @property
    def is_top_tier(self):
        return self.family in ("fable", "mythos")

    @property
    def binds_thinking(self):
        return self.version >= ((5, 1) if self.is_top_tier else (5, 5))

    @property
    def thinking_types(self):
        if self.version <= (4, 5):
            return {"enabled", "disabled"}
        if self.version == (4, 6):
            return {"enabled", "adaptive", "disabled"}
        if (self.family, self.version) == ("sonnet", (5, 5)):
            return {"adaptive", "between_tools"}
        if self.is_top_tier or (self.version >= (5, 5) and self.family != "haiku"):
            return {"adaptive"}
        return {"adaptive", "disabled"}

    @property
    def efforts(self):
        if self.version >= (4, 7):
            return {"low", "medium", "high", "xhigh", "max"}
        if self.version == (4, 6):
            return {"low", "medium", "high", "max"}
        return {"low", "medium", "high"} if (self.family, self.version) == ("opus", (4, 5)) else set()

    @property
    def takes_system_messages(self):
        return self.version >= (4, 8) and (self.family, self.version) != ("sonnet", (5, 0))

    @property
    def max_output(self):
        return 128_000 if self.version >= (4, 6) else 64_000

    @property
    def smallest_cached_prefix(self):
        if self.family == "sonnet":
            return 512 if self.version >= (5, 5) else 1024
        if self.version >= (5, 0):
            return 512
        return {(4, 5): 4096, (4, 6): 4096, (4, 7): 2048}.get(self.version, 1024)


@dataclass(frozen=True)
class Gpt:
    name: str
    version: tuple[int, int]

    @property
    def reasons(self):
        return self.name.startswith("o") or (self.version >= (5, 0) and not self.name.startswith("gpt-5-chat"))

    @property
    def efforts(self):
        if not self.reasons:
            return set()
        always_reasons = re.search(r"astra|codex|-pro|6\.\d-sol", self.name)
        extras = {
            "minimal": self.version == (5, 0) and not always_reasons,
            "none": self.version >= (5, 1) and not always_reasons,
            "xhigh": self.version >= (5, 2),
            "max": self.version >= (5, 6),
        }
        return {"low", "medium", "high"} | {level for level, supported in extras.items() if supported}

    @property
    def max_output(self):
        if self.reasons:
            return 128_000 if self.version >= (5, 0) else 100_000
        return 32_768 if self.version == (4, 1) else 16_384


@cache
def claude(model):
    """None for a name that is not Anthropic's."""
    found = re.match(r"claude-(?:(?P<family>[a-z]+)-)?(\d)(?:-(\d)(?!\d))?(?:-(?P<old_family>[a-z]+))?", model)
    return found and Claude(found["family"] or found["old_family"], (int(found[2]), int(found[3] or 0)))


@cache
def gpt(model):
    """None for a name that is not OpenAI's."""
    if re.match(r"o\d(-|$)", model):
        return Gpt(model, (4, 0))
    found = re.match(r"gpt-(\d)(?:\.(\d))?", model)
    return found and Gpt(model, (int(found[1]), int(found[2] or 0)))
