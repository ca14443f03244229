"""Parses the KEY=VALUE options of the command line."""

import tomllib
from typing import Any

from cairn.core.errors import InputError


def parse_reset_options(pairs: tuple[str, ...]) -> dict[str, Any]:
    return parse_env_args(pairs, "--reset-option")


def parse_env_args(pairs: tuple[str, ...], option: str = "--env-arg") -> dict[str, Any]:
    split_pairs = (_split_pair(option, pair, "KEY=VALUE") for pair in pairs)
    return {key: _parse_value(text) for key, text in split_pairs}


def parse_sweep(pairs: tuple[str, ...]) -> dict[str, list[Any]]:
    sweep = {}
    for pair in pairs:
        key, text = _split_pair("--sweep", pair, "KEY=VALUE,VALUE...")
        if key in sweep:
            raise InputError(f"--sweep names {key} twice. Give all its values in one option.")
        values = _parse_value(f"[{text}]")
        if not isinstance(values, list):  # not TOML: some values are unquoted strings
            pieces = [piece.strip() for piece in text.split(",")]
            if not all(pieces) or any(piece[0] in "[{\"'" for piece in pieces):
                raise InputError(
                    f"Cannot read --sweep {pair!r}. Separate the values by commas. "
                    "If one is empty, quoted or an array, write all of them as in TOML."
                )
            values = list(map(_parse_value, pieces))
        sweep[key] = values
    return sweep


def _split_pair(option: str, pair: str, syntax: str) -> tuple[str, str]:
    key, equals, text = (piece.strip() for piece in pair.partition("="))
    if not key or not equals:
        raise InputError(f"Cannot read {option} {pair!r}. Write it as {syntax}.")
    return key, text


def _parse_value(text: str) -> Any:
    """Typed as in TOML, or else a string."""
    # As a string, Python's spelling False would count as true.
    literal = text.lower() if text.lower() in ("true", "false") else text
    try:
        return tomllib.loads(f"value = {literal}")["value"]
    except tomllib.TOMLDecodeError:
        return text
