"""Whether the models that a configuration names are known and have a key."""

from msgspec import Struct

from onward.cli.doctor.finding import Finding
from onward.config import Config
from onward.core.errors import ConfigError
from onward.models.catalog import Model
from onward.models.resolver import Resolver


class NamedModels(Struct, frozen=True):
    usable: list[Model]
    findings: list[Finding]


def check_named_models(config: Config) -> NamedModels:
    usable: list[Model] = []
    findings: dict[str, Finding] = {}
    for place, agent in config.all_agents().items():
        resolver = Resolver(config, agent)
        chains = {
            "model": agent.model,
            "compaction.model": agent.compaction.model,
            "compaction.memoryFlush.model": agent.compaction.memory_flush.model,
        }
        for key, refs in chains.items():
            for ref in refs:
                model = None
                try:
                    model = resolver.find(ref)
                    usable.append(resolver.reach(model).model)
                except ConfigError as error:
                    # A known model lacks only a key, which may be set where Onward runs or come from a client.
                    finding = Finding("warning" if model else "fault", f"{place}.{key}", str(error))
                    findings.setdefault(str(error), finding)
    return NamedModels(usable, list(findings.values()))
