"""The manual is true: its commands and examples run, and its references are current."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
from helpers import ROOT, cli, command, table, train

import rlcore
from rlcore.training.checks.check import check
from rlcore_flows.cli import app

PAGES = [ROOT / "README.md", ROOT / "mlflow/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
SHORT = ["--set", "max_steps=8000", "--set", "evaluation.episodes=8"]
EXTRA = {
    "train": [*SHORT, "--no-prefect"],
    "resume": ["--set", "max_steps=16000", "--no-prefect"],
    "evaluate": ["--no-prefect"],
    "rewards validate": ["--no-prefect"],
    "fit": ["--no-prefect"],
    "rewards fit": ["--updates", "200", "--episodes", "50"],
    "compare": [*SHORT, "--seeds", "1"],
    "sweep": [*SHORT, "--seeds", "1"],
    "tune": [*SHORT, "--seeds", "1", "--trials", "2"],
}


def blocks(page):
    return re.findall(r"(?s)```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page) and page.stem not in ("tutorial", "README", "architecture")],
    ids=lambda page: page.name,
)
def test_examples_run(page):
    shutil.copytree(ROOT / "examples", "examples")
    for language, text in blocks(page):
        if language == "python":
            exec(text, {})
        elif language == "yaml":
            Path("example.yaml").write_text(text)
            assert check(rlcore.load_config("example.yaml")).findings
        for script in re.findall(r"(?m)^python (examples/\S+)", text):
            subprocess.run([sys.executable, script], check=True)
        for _, *words in (shlex.split(line, comments=True) for line in text.splitlines() if line.startswith("rlcore ")):
            extra = EXTRA.get(" ".join(words[: 1 + (words[0] == "rewards")]), [])
            if language == "text":  # runs for ever, so it is only parsed; test_operations.py runs its like
                typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:])
            elif words[0] in ("compare", "sweep", "tune"):
                command(*words, *extra)
            else:
                result = cli(*words, *extra)
                assert result.exit_code == 0, (words, result.output)


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path
        assert target.exists(), path
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower().replace(",", "").replace(
            "-", " "
        )


def test_the_config_reference_is_current():
    assert runpy.run_path(ROOT / "docs/make_reference.py")["page"]() == (ROOT / "docs/config.md").read_text("utf-8")


def test_the_glossary_has_every_logged_name():
    train()
    words = set(
        re.findall(r"\w+", (ROOT / "docs/metrics.md").read_text() + (ROOT / "docs/learners/ppo.md").read_text())
    )
    names = [name for file in ("metrics", "optimizer", "attempts") for name in table(f"run/{file}.csv")[0]]
    assert {part for name in names for part in name.split("/")} - words <= {"mass", "1", "2", "3"}


@pytest.mark.slow
def test_the_tutorial_runs_as_written_and_prints_what_it_shows(tmp_path):
    def wording(page):
        """Figures vary with the processor, and with them the iterations' outcomes and the verdict."""
        steady = re.sub(r"(?m)^(iteration \d|The policy returns|The curriculum| +MLflow | [ml] +\S+ to ).*\n", "", page)
        return re.sub(r"-?\d[\d,.e-]*", "", steady).split()

    followed = runpy.run_path(ROOT / "docs/make_tutorial.py")["follow"](tmp_path)
    assert wording(followed) == wording((ROOT / "docs/tutorial.md").read_text("utf-8"))
    assert float(re.search(r"The policy returns (\S+) on", followed)[1]) > -300
    in_python, exported = re.findall(r"```output\n(\[\[.*)\n", followed)
    assert in_python == exported


def test_the_architectures_picture_is_the_import_contract():
    (picture,) = [text for language, text in blocks(ROOT / "docs/architecture.md") if language == "layers"]
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    outer, library = (contract for contract in contracts if contract["type"] == "layers")
    drawn = [line.split("  ")[0] for line in picture.splitlines() if line[0] != "─"]
    assert (drawn, library["exhaustive"]) == (outer["layers"][:-1] + library["layers"], True)
