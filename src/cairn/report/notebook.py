"""A run's summary as an HTML fragment, for notebooks."""

from html import escape
from pathlib import Path
from typing import Any

from cairn.training.config import RunConfig
from cairn.training.exports import summarize
from cairn.training.history import RunHistory

_SUMMARY_KEYS = ["steps", "seconds", "episodes", "first_reward_step", "first_success_step"]
_SUMMARY_KEYS += ["success_criterion", "best_return", "recent_return", "coverage", "cells"]
_SUMMARY_KEYS += ["rooms", "landmarks"]
_FORMATS = {int: ",", float: ",.6g"}


def format_run_html(path: Path, config: RunConfig, history: RunHistory) -> str:
    summary = summarize(history)
    fields: dict[str, Any] = {
        "env": Path(config.env).name,
        "method": config.method,
        "seed": str(config.seed),
    }
    fields |= {key: summary[key] for key in _SUMMARY_KEYS if summary[key] is not None}
    for row in history.metrics:
        fields |= {key: value for key, value in row.items() if key.startswith("eval_")}
    rows = "".join(_format_row(key, value) for key, value in fields.items())
    notes = "".join(f"<p>{escape(note)}</p>" for note in history.notes)
    # The classes keep MathJax 2 and 3 from reading a pair of dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<table><caption>{escape(str(path))}</caption>{rows}</table>{notes}</div>"
    )


def _format_row(key: str, value: Any) -> str:
    text = format(value, _FORMATS.get(type(value), ""))
    return f"<tr><th>{escape(key.replace('_', ' '))}</th><td>{escape(text)}</td></tr>"
