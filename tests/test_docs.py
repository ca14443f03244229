"""Runs the documentation's examples with smaller step budgets."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import cairn
from cairn.algorithms.registry import SUMMARIES
from cairn.cli.main import main
from cairn.training.config import RunConfig, resolve

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLE = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
BUDGET = re.compile(r"(?:(?<=--steps )|(?<=steps=)|(?<=resume\())[\d_]+")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(PAGES[p])], ids=lambda p: p.name
)
def test_examples_run(page, monkeypatch, no_reports):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr("cairn.env_checker.ROLLOUT_STEPS", 50)
    monkeypatch.setattr("cairn.env_checker.BONUS_TRAINING_STEPS", 2048)
    monkeypatch.setattr("cairn.algorithms.explorer.learner.FIRST_UPDATE_MULTIPLIER", 0.02)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd() / "datasets"))
    namespace, divisor = {}, 4 if page.name == "quickstart.md" else 500  # it needs a success
    for language, text in EXAMPLE.findall(PAGES[page]):
        code = BUDGET.sub(lambda number: str(int(number[0]) // divisor), text)
        if file_header := re.match(
            r"# (\w+)\.(py|toml)\n", code
        ):  # a file that the example tells the user to create
            Path(file_header[0][2:-1]).write_text(text)
            sys.path_importer_cache.clear()
        elif language == "python":
            exec(code, namespace)
        else:
            for line in code.splitlines():
                words = shlex.split(line, comments=True)
                assert main(words[words.index("cairn") + 1 :]) == 0, line


def test_links_resolve():
    for page, text in PAGES.items():
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), (page.name, file)
            titles = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert not heading or heading in anchors, (page.name, file, heading)


def test_public_names_methods_and_settings_are_documented():
    def collect_keys(table):
        return {
            name
            for k, v in table.items()
            for name in (collect_keys(v) if isinstance(v, dict) else [k])
        }

    settings = set(RunConfig.model_fields) - {"env", "env_args", "agent"}
    for method in SUMMARIES:
        settings |= collect_keys(resolve({"env": "corridor"}, method=method).agent)
    documentation = "".join(PAGES.values())
    missing = {name for name in (*settings, *SUMMARIES) if f"`{name}`" not in documentation}
    assert not missing | {name for name in cairn.__all__ if f"cairn.{name}" not in documentation}
