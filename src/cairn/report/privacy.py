"""A report gets shared, so its configuration omits paths and what may be a credential."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from cairn.envs.registry import is_built_in, is_doom_file
from cairn.training.config import RunConfig

OMITTED = "(omitted)"
_SECRET_KEY = re.compile(r"api_?key|token|secret|passw|credential", re.IGNORECASE)


def redact_config(config: RunConfig) -> RunConfig:
    """Strings are kept only where Cairn itself defines them."""
    update: dict[str, Any] = {"demos": tuple(PurePath(demo).name for demo in config.demos)}
    if is_doom_file(config.env):
        update["env"] = PurePath(config.env).name
    if not is_built_in(config.env):
        update["env_args"] = _redact(config.env_args)
    update["reset_options"] = _redact(config.reset_options)
    if ":" in config.method:
        update["agent"] = config.agent | {"bonus": _redact(config.agent.get("bonus", {}))}
    return config.model_copy(update=update)


def redact_directory(run_directory: Path) -> str:
    """The last component of the path, after `runs/` if it is in that default location."""
    path = run_directory.resolve()
    if path.parent.name == "runs":
        return f"runs/{path.name}"
    # A command would read these as an option and as a home directory.
    return f"./{path.name}" if path.name.startswith(("-", "~")) else path.name


def _redact(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            key: OMITTED if _SECRET_KEY.search(key) else _redact(item)
            for key, item in value.items()
            if key.replace("-", "_").isidentifier()  # any other key is data, such as a path
        }
    if isinstance(value, list | tuple):
        return list(map(_redact, value))
    return OMITTED if isinstance(value, str) else value
