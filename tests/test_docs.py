"""The manual is true: its commands and examples run, its references are current, and it builds as a site.

Blocks marked `sh` and `python` are run, and `yaml` is checked as a whole config. Commands in a `text` block are only
parsed. Fragments that cannot stand alone are marked `py` or `yml`.
"""

import ast
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
import types
from importlib import import_module
from pathlib import Path

import pytest
import typer
from helpers import ROOT, cli, command, summary, table, train

import rlcore
from rlcore.config.run_config import RunConfig
from rlcore.support.yaml_file import parse_yaml
from rlcore.training.checks.check import check
from rlcore_flows.cli import app

PAGES = [ROOT / "README.md", ROOT / "mlflow/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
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


def commands(text):
    return [shlex.split(line, comments=True)[1:] for line in text.splitlines() if line.startswith("rlcore ")]


def has_examples(page):
    return page.stem != "tutorial" and any(language in ("sh", "python", "yaml") for language, _ in blocks(page))


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(has_examples, PAGES)], ids=lambda page: page.name)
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
        for words in commands(text) if language == "sh" else ():
            extra = EXTRA.get(" ".join(words[: 1 + (words[0] == "rewards")]), [])
            if words[0] in ("compare", "sweep", "tune"):
                command(*words, *extra)
            else:
                result = cli(*words, *extra)
                assert result.exit_code == 0, (words, result.output)


def test_every_command_parses_and_every_fragment_is_well_formed():
    everything = [block for page in PAGES for block in blocks(page)]
    shown = [words for _, text in everything for words in commands(text)]
    assert {"train", "schedule", "trust"} <= {words[0] for words in shown}
    for words in shown:
        chosen = typer.main.get_command(app)
        while hasattr(chosen, "commands"):
            chosen = chosen.commands[words.pop(0)]
        chosen.make_context(chosen.name, words)
    for language, text in everything:
        if language == "py":
            ast.parse(text)
        elif language == "yml":
            assert parse_yaml(text, "a fragment").data.keys() <= RunConfig.model_fields.keys(), text


def test_the_plugins_on_the_extending_page_train_together(monkeypatch):
    module = types.ModuleType("plugins_of_the_manual")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for language, text in blocks(ROOT / "docs/extending.md"):
        if language == "python":
            exec(text, vars(module))
    train(
        env={"id": "carts", "backend": f"{module.__name__}:Carts"},
        learner={"kind": f"{module.__name__}:HillClimb"},
        curriculum={"kind": f"{module.__name__}:Widening", "episodes": 4},
    )
    assert summary("run")["status"] == "finished"
    widths = [float(row["curriculum/width"]) for row in table("run/metrics.csv")]
    assert widths == pytest.approx([0.2, 0.3, 0.4])


def build_site(config, site):
    words = [sys.executable, "-m", "mkdocs", "build", "--config-file", config, "--site-dir", site]
    return subprocess.run(words, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The built manual. The build fails on any broken link or anchor, in any page."""
    folder = tmp_path_factory.mktemp("site")
    built = build_site(ROOT / "mkdocs.yml", folder)
    assert built.returncode == 0, built.stderr
    return folder


def test_the_site_documents_and_indexes_every_public_name(site):
    packages = [f"rlcore{name}" for name in ("", ".curricula", ".envs", ".learners", ".rewards")]
    public = {f"{package}.{name}" for package in packages for name in import_module(package).__all__}
    entries = json.loads((site / "search/search_index.json").read_text("utf-8"))["docs"]
    indexed = {entry["location"].removeprefix("docs/api.html#") for entry in entries}
    assert public - indexed == set()
    assert {"index.html", "docs/tutorial.html", "CHANGELOG.html"} <= indexed


def test_the_site_loads_nothing_from_other_hosts(site):
    pages = "".join(page.read_text("utf-8") for page in site.rglob("*.html"))
    loaded = re.findall(r"""<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)=["']([^"']+)""", pages)
    assert any(address.endswith(".js") for address in loaded)
    assert [address for address in loaded if "//" in address] == []


@pytest.mark.parametrize(
    ("link", "complaint"),
    [
        ("../README.md#install", None),
        ("missing.md", "missing.md"),
        ("../README.md#missing", "#missing"),
        ("#missing", "#missing"),
        ("../examples/missing.py", "missing.py"),
    ],
)
def test_a_broken_link_fails_the_build(link, complaint):
    Path("docs").mkdir()
    shutil.copy(ROOT / "docs/site_hooks.py", "docs")
    Path("README.md").write_text("# Home\n\n## Install\n")
    Path("docs/page.md").write_text(f"# Page\n\n[A link]({link})\n")
    Path("mkdocs.yml").write_text(f"INHERIT: {ROOT / 'mkdocs.yml'}\nplugins: []\nnav: [README.md, docs/page.md]\n")
    built = build_site("mkdocs.yml", Path("site").resolve())
    assert (built.returncode != 0) == bool(complaint), built.stderr
    assert not complaint or complaint in built.stderr


def test_every_page_that_the_source_names_exists():
    files = [file for folder in ("rlcore", "flows", "tasks", "examples") for file in (ROOT / folder).rglob("*.*")]
    texts = [file.read_text("utf-8") for file in files if file.suffix in (".py", ".yaml", ".jinja")]
    named = {page for text in texts for page in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named
    assert {page for page in named if not (ROOT / page).exists()} == set()


def test_the_config_reference_is_current():
    assert runpy.run_path(ROOT / "docs/make_reference.py")["page"]() == (ROOT / "docs/config.md").read_text("utf-8")


def undefined(names, page, heading):
    """The names that have no row of their own, with a meaning beside it, in the tables under a page's heading."""
    section = (ROOT / "docs" / page).read_text("utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"(?m)^\| (`[^|]+`) \| [^|]*\w+ \w+[^|]* \|$", section)
    placeholders = {"SET": "(train|sample|target)", "N": r"\d+", "P": "[^/]+", "Q": "[^/]+", "NAME": "[^/]+"}
    patterns = [
        "/".join(placeholders.get(part, re.escape(part)) for part in term.split("/"))
        for row in rows
        for term in re.findall("`([^`]+)`", row)
    ]
    return {name for name in names if not any(re.fullmatch(pattern, name) for pattern in patterns)}


@pytest.mark.parametrize("sections", [{}, {"curriculum": "auto"}], ids=["spdr", "auto"])
def test_every_logged_name_has_a_definition(sections):
    train(**sections)
    metrics, optimizer, attempts = (set(table(f"run/{file}.csv")[0]) for file in ("metrics", "optimizer", "attempts"))
    learner = {name for name in metrics if name.startswith("learner/")}
    assert "learner/entropy" in learner
    assert undefined(learner, "learners/ppo.md", "Metrics and results") == set()
    assert undefined(metrics - learner, "metrics.md", "Metrics of a training run") == set()
    assert undefined(optimizer - {"iteration"}, "metrics.md", "optimizer.csv") == set()
    assert undefined(attempts - {"iteration"}, "metrics.md", "attempts.csv") == set()


def test_a_word_that_is_only_mentioned_has_no_definition():
    mentioned = {"held", "evaluation.discount", "curriculum/return", "train/bound", "score"}
    assert undefined(mentioned | {"train/return"}, "metrics.md", "Metrics of a training run") == mentioned


@pytest.mark.slow
def test_the_tutorial_runs_as_written_and_prints_what_it_shows(tmp_path):
    def wording(page):
        """Figures vary with the processor, and with them the iterations' outcomes and the verdict."""
        steady = re.sub(
            r"(?m)^(iteration \d|The policy returns|The curriculum|The simulator takes| +MLflow | [ml] +\S+ to ).*\n",
            "",
            page,
        )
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
