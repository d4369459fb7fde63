"""What each kind of server says about its models and their windows."""

SERVERS = ("hosted", "llama.cpp", "vllm", "lmstudio", "ollama")
TRAINED_WINDOW = 262_144  # Advertised next to the real window, as a trap for whoever reads the wrong field.


def describe(server, path, windows, loaded):
    """The body for a GET of `path`, or None where this server has no such page."""
    match server, path:
        case _, "/v1/models":
            return {"object": "list", "data": [_listed(server, model, window) for model, window in windows.items()]}
        case "llama.cpp", "/props":
            return {"default_generation_settings": {"n_ctx": next(iter(windows.values()))}, "total_slots": 1}
        case "lmstudio", "/api/v1/models":
            return {"models": [_lmstudio_model(model, window) for model, window in windows.items()]}
        case "ollama", "/api/version":
            return {"version": "0.17.0"}
        case "ollama", "/api/ps":
            return {"models": [{"name": model, "model": model, "context_length": windows[model]} for model in loaded]}
    return None


def _listed(server, model, window):
    extras = {
        "vllm": {"owned_by": "vllm", "max_model_len": window},
        "llama.cpp": {"owned_by": "llamacpp", "meta": {"n_ctx_train": TRAINED_WINDOW}},
    }
    return {"id": model, "object": "model", "created": 0, "owned_by": "system", **extras.get(server, {})}


def _lmstudio_model(model, window):
    instances = [{"id": model, "config": {"context_length": window}}]
    return {"type": "llm", "key": model, "max_context_length": TRAINED_WINDOW, "loaded_instances": instances}
