"""Rules that span several settings. They read the unvalidated document, so that other mistakes cannot hide them."""

from collections.abc import Iterable, Iterator

from onward.config.mistakes import KeyPath, Mistake, dotted, value_at

_BUILT_IN_PROVIDERS = ("anthropic", "openai")


def broken_rules(document: object) -> Iterator[Mistake]:
    for provider in _children(document, ("models", "providers"), dict):
        if provider[-1] not in _BUILT_IN_PROVIDERS and value_at(document, (*provider, "baseUrl")) is None:
            yield Mistake((*provider, "baseUrl"), f"is required, except for {' and '.join(_BUILT_IN_PROVIDERS)}.")
        yield from _repeats(document, _children(document, (*provider, "models"), list), "id")

    common, openclaw = ("agents", "defaults"), ("agents", "openclaw", "defaults")
    yield from _roster_rules(document, [common], ("agents", "list"))
    yield from _roster_rules(document, [common, openclaw], ("agents", "openclaw", "list"))


def _roster_rules(document: object, defaults: list[KeyPath], listed: KeyPath) -> Iterator[Mistake]:
    agents = _children(document, listed, list)
    yield from _repeats(document, agents, "id")
    inherited = [model for layer in defaults for model in _aliased_models(document, layer)]
    for agent in [defaults[-1], *agents]:
        for model in _children(document, (*agent, "models"), dict):
            if not all(str(model[-1]).partition("/")):
                yield Mistake(model, 'must be named "provider/model", with the short name in its alias.')
        aliased = {model[-1]: model for model in inherited + _aliased_models(document, agent)}
        yield from _repeats(document, aliased.values(), "alias")


def _aliased_models(document: object, agent: KeyPath) -> list[KeyPath]:
    models = _children(document, (*agent, "models"), dict)
    return [model for model in models if "alias" in _keys(value_at(document, model))]


def _keys(value: object) -> list[str | int]:
    return list(value) if isinstance(value, dict) else list(range(len(value))) if isinstance(value, list) else []


def _children(document: object, path: KeyPath, container: type) -> list[KeyPath]:
    value = value_at(document, path)
    return [(*path, key) for key in _keys(value)] if isinstance(value, container) else []


def _repeats(document: object, owners: Iterable[KeyPath], key: str) -> Iterator[Mistake]:
    first_paths: dict[str, KeyPath] = {}
    for owner in owners:
        path = (*owner, key)
        name = value_at(document, path)
        if isinstance(name, str) and (first := first_paths.setdefault(name.casefold(), path)) != path:
            yield Mistake(path, f'repeats "{name}" from {dotted(first)}. Each must differ by more than letter case.')
