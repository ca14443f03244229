"""Resolves an environment name, file or function to an environment factory."""

import errno
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym

from cairn.core.errors import InputError, describe_exception
from cairn.core.imports import IMPORT_REMEDY, RunImportError, allow_user_imports, import_named
from cairn.core.objects import LOCAL_MODULE, get_bound_object, to_object_name
from cairn.envs import atari, corridor, doom, treasure
from cairn.envs.minigrid import make_minigrid
from cairn.envs.runner import EnvFactory

FACTORY_PREFIX = "<factory> "
MODULE_SEPARATOR = " from "  # in the name of a class that can be imported
RESOURCE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE)
BUILT_IN = doom.BUILT_IN | {"corridor": corridor.SUMMARY, "treasure-hunt": treasure.SUMMARY}
BUILT_IN |= atari.BUILT_IN
SUITES = {"MiniGrid-": "minigrid", "BabyAI-": "minigrid", "ALE/": "ale_py"}
"""Ids with each prefix are registered by importing that module."""
ROBOTICS_MODULE = "gymnasium_robotics"
ROBOTICS_PREFIXES = ("PointMaze_", "AntMaze_", "Fetch", "Hand", "AdroitHand", "FrankaKitchen")
"""Unlike those of SUITES, a user's own ids may have them too."""
EXTRAS = {"minigrid": "minigrid", "ale_py": "atari", ROBOTICS_MODULE: "robotics"}
THREAD_SAFE_PACKAGES = (
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.toy_text.",
    f"{ROBOTICS_MODULE}.",
)
"""Their instances share no state, and nor do those of BUILT_IN and SUITES."""

EnvSource = str | Path | Callable[..., gym.Env]


def to_env_name(source: EnvSource) -> str:
    """The name that a run stores: one that still works from another directory."""
    if callable(source):
        name = FACTORY_PREFIX + getattr(source, "__qualname__", type(source).__name__)
        module = to_object_name(source).partition(":")[0]
        is_importable = _is_env_class(source) and module not in (LOCAL_MODULE, "__main__")
        return name + MODULE_SEPARATOR + module if is_importable else name
    if not isinstance(source, str | Path):
        raise InputError(
            f"{source!r} is not a Gymnasium environment. Give a name, a class, an instance, a "
            "Gymnasium vector environment, or a function that builds an environment."
        )
    return str(Path(source).expanduser().resolve()) if is_doom_file(source) else str(source)


def remove_module(name: str) -> str:
    """An environment's name without the module of its class."""
    return name.partition(MODULE_SEPARATOR)[0] if name.startswith(FACTORY_PREFIX) else name


def make_env_factory(source: EnvSource, arguments: Mapping[str, Any]) -> EnvFactory:
    name = to_env_name(source)
    factory = source if callable(source) else get_bound_object("env", name)
    if factory is None and name.startswith(FACTORY_PREFIX):
        factory = _import_env_class(name)

    def build() -> gym.Env:
        try:
            with allow_user_imports():
                return factory(**arguments) if factory else _make_env(name, arguments)
        except (Exception, SystemExit) as error:
            is_resource_error = isinstance(error, OSError) and error.errno in RESOURCE_ERRORS
            if is_resource_error or isinstance(error, InputError | MemoryError):
                raise
            raise InputError(f"Cannot build {name!r}: {_explain_build_error(error)}") from error

    return build


def is_built_in(name: str) -> bool:
    return name in BUILT_IN or is_doom_file(name)


def is_thread_safe(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether instances of the environment are known to work side by side in one process."""
    if arguments.get("render_mode") == "human":  # a window needs the main thread
        return False
    module, _, env_id = name.rpartition(":")
    if is_built_in(name) or (env_id.startswith(tuple(SUITES)) and module in ("", *EXTRAS)):
        return True
    if _is_unregistered_robotics_id(name):
        return True
    spec = gym.registry.get(name)
    return bool(
        spec
        and not spec.additional_wrappers
        and str(spec.entry_point).startswith(THREAD_SAFE_PACKAGES)
    )


def is_pure_python(name: str) -> bool:
    """Of a thread-safe environment: whether more threads would only compete for the interpreter."""
    has_engine = name in doom.BUILT_IN or is_doom_file(name) or name in atari.BUILT_IN
    return not (has_engine or name.rpartition(":")[2].startswith(("ALE/", *ROBOTICS_PREFIXES)))


def _is_unregistered_robotics_id(name: str) -> bool:
    return name.startswith(ROBOTICS_PREFIXES) and ":" not in name and name not in gym.registry


def _is_env_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, gym.Env)


def _import_env_class(name: str) -> type[gym.Env]:
    """Never a function: a stored run could otherwise call any, with arguments of its choosing."""
    class_name, _, module = name.removeprefix(FACTORY_PREFIX).partition(MODULE_SEPARATOR)
    if module and _is_env_class(env_class := import_named(f"{module}:{class_name}")):
        return env_class
    raise InputError(
        f"This run's environment came from a Python object, {class_name}, that this process "
        "cannot import. Pass it again, as in cairn.load(directory, env=function)."
    )


def _make_env(name: str, arguments: Mapping[str, Any]) -> gym.Env:
    if name in doom.BUILT_IN or is_doom_file(name):
        return doom.make_doom(name, **arguments)
    if name == "corridor":
        return corridor.Corridor(**arguments)
    if name == "treasure-hunt":
        return treasure.TreasureHunt(**arguments)
    if name in atari.BUILT_IN:
        return atari.make_atari(name, **arguments)
    for prefix, module in SUITES.items():
        if name.rpartition(":")[2].startswith(prefix):
            import_module(module)
            if module == "minigrid":
                return make_minigrid(name, **arguments)
    if _is_unregistered_robotics_id(name):
        import_module(ROBOTICS_MODULE)
    return gym.make(name, disable_env_checker=True, **arguments)


def is_doom_file(source: str | Path) -> bool:
    return Path(source).suffix.lower() in doom.FILE_SUFFIXES


def _explain_build_error(error: BaseException) -> str:
    message = " ".join(str(error).split()).rstrip(".")
    for cause in (error, error.__cause__):
        if isinstance(cause, RunImportError):
            return str(cause)
    if isinstance(error, ImportError) and error.name in EXTRAS:
        return f"{message}. Install the extra: pip install 'cairn-rl[{EXTRAS[error.name]}]'."
    if isinstance(error, ImportError):
        return f"{message}. {IMPORT_REMEDY}"
    if isinstance(error, gym.error.Error):
        return (
            f"{message}. Give a name from `cairn list`, a .wad, .cfg or .txt file, or module:Id-v0."
        )
    return f"{describe_exception(error)}. Check that line, and the arguments (--env-arg)."
