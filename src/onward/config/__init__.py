"""Settings, from `onward.json` or a dict."""

from onward.config.home import config_path, home_folder
from onward.config.load import ConfigSource, load_config
from onward.config.schema import AgentSettings, Config, ModelSettings, ProviderSettings

__all__ = [
    "AgentSettings",
    "Config",
    "ConfigSource",
    "ModelSettings",
    "ProviderSettings",
    "config_path",
    "home_folder",
    "load_config",
]
