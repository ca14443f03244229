"""A run's configuration: defaults, then a file, then the caller's arguments."""

import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
import tomli_w
from pydantic import AfterValidator, Field

from cairn.algorithms.registry import find_algorithm, normalize_method_name
from cairn.core.defaults import EVALUATE_EPISODES
from cairn.core.encoders import MIN_FRAME_SIDE
from cairn.core.errors import InputError
from cairn.core.files import check_file_size
from cairn.core.objects import (
    bound_objects,
    is_object_missing,
    load_object,
    require_unary_function,
)
from cairn.core.settings import PositiveFloat, PositiveInt, Settings, merge_tables
from cairn.data.preprocessing.encoding import Encoding
from cairn.envs.distraction import distract, parse_distraction
from cairn.envs.floor import WithPosition
from cairn.envs.registry import (
    EnvSource,
    is_pure_python,
    is_thread_safe,
    make_env_factory,
    to_env_name,
)
from cairn.envs.vector_env import VectorEnv
from cairn.training.presets import find_preset

MAX_COPIES = 1024
MAX_TIMEOUT_SECONDS = 10**6
FRAME_SIZE = (30, 40)
LARGEST_SIDE = 256  # pixels

type ConfigSource = str | Path | Mapping[str, Any] | RunConfig | None
Side = Annotated[int, Field(ge=MIN_FRAME_SIDE, le=LARGEST_SIDE)]


class RunSeeds(NamedTuple):
    env: np.random.SeedSequence
    actor: np.random.SeedSequence
    calibration: np.random.SeedSequence
    learner: np.random.SeedSequence


class RunConfig(Settings):
    env: str
    method: Annotated[str, AfterValidator(normalize_method_name)] = "cairn"
    steps: PositiveInt = 500_000
    """Steps, summed over all environments."""
    seed: int = Field(0, ge=0, lt=2**63)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    copies: PositiveInt = Field(32, le=MAX_COPIES)
    env_backend: Literal["auto", "process", "thread"] = "auto"
    """Each environment gets a process, unless it is known to be safe in threads."""
    threads: PositiveInt = 8
    """For the thread backend."""
    env_timeout: float = Field(0, ge=0, le=MAX_TIMEOUT_SECONDS)
    """Seconds after which a call on the environment counts as hung; 0 adapts to its speed."""
    frame_size: tuple[Side, Side] = FRAME_SIZE
    """Height and width to which frames are resized."""
    max_episode_steps: int = Field(0, ge=0, lt=2**63)
    """Longer episodes are truncated; 0 leaves the environment's own time limit in force."""
    success: str = ""
    """`module:function` that says after each step whether the task has been achieved."""
    position: str = ""
    """`module:function` that reads the agent's position from the environment, for reports."""
    cell_size: PositiveFloat = 1.0
    """The side of the cells that coverage counts, with `position`."""
    distraction: str = ""
    """Noise over the images: KIND[,chance=P][,action=N]."""
    demos: tuple[str, ...] = ()
    """Demonstrations, as .npz files, that the map of `cairn` starts from."""
    eval_every: int = Field(0, ge=0, lt=2**63)
    """Steps between evaluations during training; 0 for none."""
    eval_episodes: PositiveInt = EVALUATE_EPISODES
    record_episodes: bool = True
    """Whether to keep raw episodes, for datasets and the video of a success."""
    env_args: dict[str, Any] = Field(default_factory=dict)
    reset_options: dict[str, Any] = Field(default_factory=dict)
    """The `options` of every call of the environment's `reset`."""
    agent: dict[str, Any] = Field(default_factory=dict)
    """The method's own settings."""

    def to_toml(self) -> str:
        try:
            return tomli_w.dumps(self.model_dump())
        except TypeError as error:
            raise InputError(
                f"Environment arguments and options must be values that TOML can hold ({error}). "
                "Put other objects inside a factory function."
            ) from None

    def open_envs(
        self, source: EnvSource | None = None, encoding: Encoding | None = None
    ) -> VectorEnv:
        """`encoding` is that of a run that has begun."""
        source = source or self.env
        build, objects = make_env_factory(source, self.env_args), bound_objects.get({})
        # Only training needs positions, and `require_position` is called for that.
        has_position = self.position and not is_object_missing("position", self.position)

        def build_wrapped() -> gym.Env:
            bound_objects.set(objects)  # a worker thread does not inherit its creator's context
            position = self._load_position() if has_position else None
            env = build()
            if self.distraction:
                env = distract(env, self.distraction, bool(encoding and encoding.is_basic))
            return WithPosition(env, position, self.cell_size) if position else env

        name, threads = to_env_name(source), self.threads if self.env_backend == "thread" else None
        if self.env_backend == "auto" and is_thread_safe(name, self.env_args):
            threads = 1 if is_pure_python(name) else self.threads
        return VectorEnv(
            build_wrapped,
            num_envs=self.copies,
            threads=threads,
            frame_size=self.frame_size,
            max_episode_steps=self.max_episode_steps or None,
            timeout=self.env_timeout or None,
            success=self.success,
            reset_options=self.reset_options,
            seed=self.seed,
            encoding=encoding,
        )

    def require_position(self) -> None:
        if is_object_missing("position", self.position):
            self._load_position()

    def _load_position(self) -> Callable[[Any], Any]:
        function = load_object("position", self.position)
        require_unary_function("position", function, "the unwrapped environment")
        return function

    def spawn_seeds(self, step_count: int) -> RunSeeds:
        """They depend on `step_count`, so a resumed run does not replay its first episodes."""
        return RunSeeds(*np.random.SeedSequence([self.seed, step_count]).spawn(4))

    def require_restorable(self, envs: VectorEnv) -> None:
        if find_algorithm(self.method).restores_simulator and not envs.is_restorable:
            raise InputError(
                f"The method {self.method} restores the simulator, and this environment cannot be "
                "restored. Give it `save_state` and `load_state`, or use the method cairn."
            )


def is_same_method(base: Mapping[str, Any], method: str | None) -> bool:
    """Whether the `agent` table of `base` is meant for `method`, and not for another."""
    return method is None or normalize_method_name(
        str(base.get("method", method))
    ) == normalize_method_name(method)


def resolve(base: Mapping[str, Any], **choices: Any) -> RunConfig:
    """A new run's settings: the `choices` that are not None, over `base`, over the preset."""
    values = dict(base)
    if not is_same_method(base, choices.get("method")):
        values["agent"] = transfer_agent_table(base, choices["method"])
    given = RunConfig.parse(values := _apply_choices(values, choices))
    return _complete(_apply_choices(find_preset(given.env, given.method), values))


def amend(stored: RunConfig, **choices: Any) -> RunConfig:
    """The same for a run that has begun. A preset may have changed since, so none applies."""
    return _complete(_apply_choices(stored.model_dump(), choices))


def transfer_agent_table(base: Mapping[str, Any], method: str) -> Mapping[str, Any]:
    """The `agent` table of `base`, which names another method, for `method`.

    A setting that `method` lacks is dropped if it has its default value, and else refused.
    """
    source = RunConfig.parse({"env": "", **base})
    preset = find_preset(source.env, source.method).get("agent", {})
    defaults = find_algorithm(source.method).settings_type.parse(preset).model_dump(mode="json")

    def transfer(table: Mapping[str, Any], default: Any, known: Any, prefix: str) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for key, value in table.items():
            if isinstance(value, Mapping):
                inner = transfer(value, default.get(key, {}), known.get(key, {}), f"{prefix}{key}.")
                kept |= {key: inner} if inner else {}
            elif key in known:
                kept[key] = value
            elif value != default.get(key):
                raise InputError(
                    f"The configuration sets {prefix}{key} for the method {source.method}, and "
                    f"{method} has no such setting. Remove it, or leave out --method."
                )
        return kept

    known = (
        find_algorithm(normalize_method_name(method))
        .settings_type.parse({})
        .model_dump(mode="json")
    )
    return transfer(source.agent, defaults, known, "agent.")


def _apply_choices(base: Mapping[str, Any], choices: Mapping[str, Any]) -> dict[str, Any]:
    return merge_tables(base, {key: value for key, value in choices.items() if value is not None})


def _complete(values: Mapping[str, Any]) -> RunConfig:
    """Validate, and fill in every default."""
    config = RunConfig.parse(values)
    if config.distraction:
        parse_distraction(config.distraction)
    if config.demos and not find_algorithm(config.method).accepts_demonstrations:
        raise InputError(
            f"Only the method cairn can use demos. Leave them out for {config.method}."
        )
    config.to_toml()  # refuses now what could not be saved later
    agent = find_algorithm(config.method).settings_type.parse(config.agent)
    return config.model_copy(update={"agent": agent.model_dump(mode="json")})


def read_settings(source: ConfigSource) -> Mapping[str, Any]:
    if isinstance(source, str | Path):
        return read_toml(Path(source).expanduser())
    if isinstance(source, RunConfig):
        return source.model_dump(mode="json")
    if not isinstance(source, Mapping | None):
        raise InputError(f"config={source!r} is not a configuration. Give a TOML file or a dict.")
    return source or {}


def read_toml(path: Path) -> dict[str, Any]:
    check_file_size(path)
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise InputError(f"{path} is not UTF-8 TOML: {error}. Correct it there.") from None
