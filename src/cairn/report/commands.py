"""Commands that act on a run, as text that a shell or Python accepts."""

import shlex

from cairn.training.config import RunConfig

EVALUATION_EPISODES = 50
POLICY_FILE = "policy.onnx"
DATASET_ID = "successes-v0"
_PLACEHOLDERS = {"env": "make_env", "method": "MyBonus", "position": "locate", "success": "is_goal"}
_UNIMPORTABLE_PREFIXES = ("<", "__main__:")  # as in "<factory> name"


class RunCommands:
    """Shell lines, or Python statements if the run needs objects that only its script has."""

    def __init__(self, directory: str, config: RunConfig) -> None:
        self.directory, self._env = directory, config.env
        self.placeholders = {
            parameter: placeholder
            for parameter, placeholder in _PLACEHOLDERS.items()
            if getattr(config, parameter).startswith(_UNIMPORTABLE_PREFIXES)
        }
        """The names that stand for those objects, by parameter."""

    def format_resume(self, steps: int) -> str:
        return self._format(f"resume({steps})", "resume", "--steps", str(steps))

    def format_evaluate(self) -> str:
        count = EVALUATION_EPISODES
        return self._format(f"evaluate({count})", "evaluate", "--episodes", str(count))

    def format_policy_export(self) -> str:
        return self._format(f"export_policy({POLICY_FILE!r})", "export", "--policy", POLICY_FILE)

    def format_dataset_export(self) -> str:
        call = f"export_dataset({DATASET_ID!r}, successful_only=True)"
        return self._format(call, "export", "--dataset", DATASET_ID, "--successful-only")

    def format_explore(self, **options: str | int) -> str:
        """A new run with this one's settings, apart from `options`."""
        options = {"config": f"{self.directory}/config.toml", **options}
        if self.placeholders:
            literals = {name: repr(value) for name, value in options.items()}
            arguments = {"env": repr(self._env)} | self.placeholders | literals
            return f"cairn.explore({_format_arguments(arguments)})"
        flags = (word for name, value in options.items() for word in (f"--{name}", str(value)))
        return shlex.join(["cairn", "explore", self._env, *flags])

    def _format(self, call: str, command: str, *flags: str) -> str:
        if self.placeholders:
            return f"cairn.load({self.directory!r}, {_format_arguments(self.placeholders)}).{call}"
        return shlex.join(["cairn", command, self.directory, *flags])


def _format_arguments(arguments: dict[str, str]) -> str:
    return ", ".join(f"{name}={expression}" for name, expression in arguments.items())
