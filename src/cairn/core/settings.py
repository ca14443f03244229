"""Typed settings that refuse misspelt keys and impossible values."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cairn.core.errors import InputError
from cairn.core.spaces import Spaces

PositiveInt = Annotated[int, Field(gt=0, lt=2**63)]
PositiveFloat = Annotated[float, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
UnitFloat = Annotated[float, Field(ge=0, le=1)]


def merge_tables(base: Any, override: Any) -> Any:
    """`override` over `base`, recursively where both are tables."""
    if not (isinstance(base, Mapping) and isinstance(override, Mapping)):
        return override
    return {**base, **{key: merge_tables(base.get(key), value) for key, value in override.items()}}


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def estimate_bytes(self, spaces: Spaces, steps: int) -> int:
        """For a method's settings: about how much memory its stores take in a run of `steps`."""
        return sum(table.estimate_bytes(spaces, steps) for table in self._get_tables())

    def get_running_step_bytes(self, spaces: Spaces) -> int:
        """The memory for each step of an unfinished episode, which no store can evict."""
        return sum(table.get_running_step_bytes(spaces) for table in self._get_tables())

    def _get_tables(self) -> list[Settings]:
        return [value for _, value in self if isinstance(value, Settings)]

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate a user's values, and name the first wrong one."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                table: Any = cls
                for name in problem["loc"][:-1]:
                    table = table.model_fields[name].annotation
                known = ", ".join(table.model_fields) or "none"
                raise InputError(f"Unknown setting {key!r}. Known here: {known}.") from None
            raise InputError(
                f"Setting {key!r} cannot be {problem['input']!r}. {problem['msg']}."
            ) from None
