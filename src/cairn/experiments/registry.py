"""The experiments that `cairn experiment` can name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cairn.core.defaults import SEEDS
from cairn.core.errors import InputError
from cairn.envs.registry import to_env_name
from cairn.experiments.detachment import run_detachment
from cairn.experiments.fashion import run_fashion
from cairn.experiments.treasure import run_treasure
from cairn.report.comparison import Finding
from cairn.training.user_callbacks import Watch

OPTIONS = {
    "detachment": {"env", "env_args", "steps"},
    "fashion-mnist": {"data"},
    "treasure-hunt": {"env_args", "steps"},
}
"""The experiments, and which of the optional arguments each takes."""


def experiment(
    name: str,
    *,
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    seeds: int = SEEDS,
    steps: int | None = None,
    out: str | Path | None = None,
    jobs: int = 1,
    data: str | Path | None = None,
    watch: Watch | None = None,
) -> tuple[Path, list[Finding]]:
    """Run or continue a named experiment. Returns its report's path, and what it found.

    The arguments are those of `compare`. `env` and `steps` default to the experiment's own.
    `data` is a directory that holds Fashion-MNIST, which is otherwise downloaded.
    """
    if not isinstance(name, str) or name not in OPTIONS:
        raise InputError(f"Unknown experiment {name!r}. Choose one of: {', '.join(OPTIONS)}.")
    arguments = {
        "env": env and to_env_name(env),
        "env_args": env_args or None,
        "steps": steps,
        "data": data,
    }
    overrides: dict[str, Any] = {
        key: value for key, value in arguments.items() if value is not None
    }
    if unused := set(overrides) - OPTIONS[name]:
        raise InputError(f"{name} takes no {' or '.join(sorted(unused))}. Leave that out.")
    path = Path(out or Path("runs", name)).expanduser()
    if name == "fashion-mnist":
        findings = run_fashion(path, seeds, Path(data).expanduser() if data else None)
    else:
        run = run_detachment if name == "detachment" else run_treasure
        findings = run(path, seeds, jobs, watch, **overrides)
    return path / "report.html", findings
