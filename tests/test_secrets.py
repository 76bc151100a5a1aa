"""Made-up secrets are planted wherever a user might have one, and looked for wherever rlcore writes."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import PROBE, SLIDER, cli, command, config, contents, summary, train
from servers import mlflow_run, prefect_rows

import rlcore
from rlcore import redaction
from rlcore.redaction import redact
from rlcore.runs.code_snapshot import snapshot_code
from rlcore.runs.copies import copy_simulator
from rlcore.runs.folder import RunFolder
from rlcore.runs.labels import Labels
from rlcore.support.own_modules import forget_modules
from rlcore.support.yaml_file import dump_yaml

KEY = "made-up-7f3a91c2"
PLANT = """
import traceback
from pathlib import Path
from toys import Steady

class Plant(Steady):
    def __init__(self, login="", address="", api_key="", fails=False):
        super().__init__()
        Path("given.txt").write_text(f"{login} {address} {api_key}")
        self.neighbours = [path.read_text() for path in Path(__file__).parent.glob("*.json")]
        self.login, self.fails = login, fails

    def step(self, action):
        if self.fails and any(frame.filename.endswith("stages.py") for frame in traceback.extract_stack()):
            raise ConnectionError(f"{self.login} was turned away")
        return super().step(action)
"""


@pytest.fixture(autouse=True)
def plant(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(redaction, "_literals", set())
    monkeypatch.setattr(redaction, "_variables", set())
    Path("own_plant.py").write_text(PLANT)
    yield
    forget_modules(["own_plant", "own_login"])


def with_arguments(**kwargs):
    return PROBE | {"env": {"id": "own_plant:Plant", "kwargs": kwargs}}


def holding(secret, *folders):
    return [str(path) for folder in folders for path, content in contents(folder).items() if secret.encode() in content]


def git(*arguments):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments], check=True, capture_output=True)


@pytest.mark.slow
def test_no_planted_secret_reaches_mlflow_prefect_the_report_or_the_run_folder(home, monkeypatch):
    places = "login", "address", "neighbour", "hidden", "private", "source", "removed", "unrelated", "literal"
    secret = {place: f"planted-{place}-{number}f3a91" for number, place in enumerate(places)}
    monkeypatch.setenv("PLANT_LOGIN", secret["login"])
    monkeypatch.setenv("PLANT_WORD", secret["address"])
    Path("land").mkdir()
    Path("notes.txt").write_text("")
    Path("own_plant.py").write_text(f"{PLANT}\nimport own_login\nTOKEN = '{secret['removed']}'\n")
    git("init"), git("add", "."), git("commit", "-m", "first")
    Path("own_plant.py").write_text(f"{PLANT}\nimport own_login\n")
    Path("own_login.py").write_text(f"API_KEY = '{secret['source']}'")
    Path("notes.txt").write_text(secret["unrelated"])
    Path("site.json").write_text(json.dumps([secret["neighbour"]]))
    Path("land/.env").write_text(secret["hidden"])
    Path("land/heights.txt").write_text("0 1 2")
    Path("land/customers.txt").write_text(secret["private"])
    Path("land/customers.txt").chmod(0o600)
    settings = with_arguments(login="${env:PLANT_LOGIN}", address="https://lab:${env:PLANT_WORD}@plant.example")
    Path("plant.yaml").write_text(dump_yaml(SLIDER | settings | {"own_files": ["land"]}))

    output = command("train", "plant.yaml", "--out", "run")
    assert Path("given.txt").read_text() == f"{secret['login']} https://lab:{secret['address']}@plant.example "
    assert mlflow_run("run").data.params["env.kwargs.login"] == "${env:PLANT_LOGIN}"
    assert "https://lab:${env:PLANT_WORD}@plant.example" in Path("run/report.html").read_text()
    assert {path.name for path in contents("run/inputs/code/1/files")} == {"own_plant.py", "toys.py", "heights.txt"}
    assert "-TOKEN = '***'" in Path("run/inputs/code/1/git.diff").read_text()

    failing = f"""
from rlcore_flows.servers.choice import prefect_server
with prefect_server(0) as server:  # before Prefect is imported, and reads its settings
    import rlcore_tasks.retries
    rlcore_tasks.retries.RETRY_DELAYS[:] = [0.0]
    from rlcore_flows.training import train
    server.wait()
    for settings in ["env.kwargs.api_key={secret["literal"]}"], ["env.kwargs.fails=true", "iterations=2"]:
        assert train(out="run", overrides=settings, return_state=True).is_failed()
"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run([sys.executable, "-c", failing], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert "*** was turned away" in summary("run")["error"]
    assert prefect_rows("select id from flow_run where parameters like '%env.kwargs.api_key=***%'")
    for table in ("flow_run_state", "task_run_state", "log"):
        assert prefect_rows(f"select id from {table} where message like '%*** was turned away%'")
    for value in secret.values():
        assert (holding(value, "run", home), value in output + done.stderr) == ([], False)


@pytest.mark.parametrize(
    "changes",
    [
        {"env.kwargs.api_key": "abc"},
        {"env.kwargs.authToken": KEY},
        {"env.kwargs.key": KEY},
        {"env.kwargs.password": 48151623},
        {"env.kwargs": {"credentials": {"user": "me", "word": KEY}}},
        {"env.kwargs.auth": ("me", KEY)},
        {"env.kwargs.headers": {"X": f"Bearer {KEY}"}},
        {"env.kwargs.command": ["sim", "--token", KEY]},
        {"env.kwargs.command": f"sim --token={KEY}"},
        {"env.kwargs.address": f"postgresql://me:{KEY}@host/db"},
        {"env.kwargs.address": f"https://host/terrain?a=1&access_token={KEY}"},
        {"env.kwargs.address": f"https://me:{KEY}@${{env:HOST}}/"},
        {"env.kwargs.innocent": "held-by-a-variable-1"},
        {"env.wrappers": [{"id": "toys:Nothing", "kwargs": {"secret": KEY}}]},
        {"learner": {"kind": "sb3", "kwargs": {"wandb_api_key": KEY}}},
    ],
)
def test_a_secret_that_is_written_out_is_refused_and_not_repeated(changes, monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", "held-by-a-variable-1")
    with pytest.raises(rlcore.InputError, match=r"looks like a secret.*\$\{env:") as refusal:
        config(changes)
    assert KEY not in str(refusal.value)


def test_a_secret_in_a_file_a_grid_or_inits_arguments_is_refused():
    from rlcore.jobs.studies.plan import plan_sweep

    Path("plant.yaml").write_text(f"env:\n  id: own_plant:Plant\n  kwargs:\n    api_key: {KEY}\n{dump_yaml(PROBE)}")
    with pytest.raises(rlcore.InputError, match=r"line 4: env\.kwargs\.api_key: .*\$\{env:API_KEY\}"):
        rlcore.load_config("plant.yaml")
    with pytest.raises(rlcore.InputError, match="looks like a secret"):
        plan_sweep("pendulum", [f"env.kwargs.token=a,{KEY}"], 1, Path(), ())
    result = cli("init", "own_plant:Plant", "--kwarg", f"api_key={KEY}", "--out", "new.yaml")
    assert (result.exit_code, Path("new.yaml").exists(), KEY in result.output) == (2, False, False)


def test_ordinary_settings_pass_and_marked_text_arrives_as_it_is():
    ordinary = {"key": "home", "obs_key": "joint_pos_1", "pad_token": "<pad>", "max_tokens": 5, "low_pass": "butter"}
    ordinary |= {"credentials": "login.json", "source": "ssh://git@host/robot?ref=main", "shell": "${HOME}"}
    env = config({"env.kwargs": ordinary | {"token": "${text:north}"}, "parameters.secret.values": ["a", "b"]}).env
    assert env.arguments(env.kwargs) == ordinary | {"token": "north"}


@pytest.mark.parametrize(
    ("note", "tag"), [(f"see https://me:{KEY}@host", "a"), (f"token: {KEY}", "a"), ("", "token=x")]
)
def test_a_secret_in_a_note_or_a_tag_is_refused(note, tag):
    with pytest.raises(rlcore.InputError, match="holds a secret"):
        Labels.typed(note, [tag])


def test_a_reference_reaches_workers_and_its_value_is_no_part_of_the_run(monkeypatch):
    with pytest.raises(rlcore.InputError, match="PLANT_KEY, which is not set"):
        train(**with_arguments(api_key="${env:PLANT_KEY}"))
    monkeypatch.setenv("PLANT_KEY", KEY)
    train({"env.workers": 1}, **with_arguments(api_key="${env:PLANT_KEY}"))
    assert (Path("given.txt").read_text().strip(), holding(KEY, "run")) == (KEY, [])
    monkeypatch.setenv("PLANT_KEY", "replaced")
    assert (
        rlcore.resume("run", {"env.workers": 0}, iterations=2, require_same_code=True, track=False)["iterations"] == 2
    )
    monkeypatch.delenv("PLANT_KEY")
    assert rlcore.load_policy("run")


def test_a_stored_run_with_a_secret_resumes_and_sends_it_nowhere(home, caplog):
    import mlflow

    stored = "stored-by-a-release"
    train(**with_arguments(api_key="${text:?}"))
    for name in ("run.json", "config.yaml"):
        Path("run", name).write_text(Path("run", name).read_text().replace("${text:?}", stored))
    result = rlcore.resume("run", iterations=2)
    assert Path("given.txt").read_text().strip() == stored
    assert "env.kwargs.api_key in this run's run.json looks like a secret" in caplog.text
    assert (holding(stored, home), stored in Path("run/report.html").read_text()) == ([], False)
    mlflow.set_tracking_uri(rlcore.tracking.store.tracking_uri())
    try:
        assert mlflow.pyfunc.load_model(f"runs:/{result['mlflow_run_id']}/model")
    finally:
        mlflow.set_tracking_uri(None)
    folder = RunFolder("run")
    assert folder.differences(folder.read_config({"env.kwargs.api_key": "${env:KEY}"})) == {"iterations": 2}


@pytest.mark.parametrize(
    ("name", "text", "is_copied"),
    [
        ("login.py", f"KEY = '{KEY}'", False),
        ("login.py", "def log_in(token):\n    return dict(token=token, key='joint_pos_1')", True),
        ("site.ini", f"password = {KEY}", False),
        ("token.txt", "anything", False),
        ("server.pem", "-----BEGIN RSA PRIVATE KEY-----\nmade up", False),
        ("gains.yaml", "kp: 20", True),
    ],
)
def test_a_file_that_is_asked_for_is_copied_unless_it_holds_a_secret(name, text, is_copied):
    Path(name).write_text(text)
    Path("copies").mkdir()
    assert copy_simulator(snapshot_code(config(own_files=name)), [name], Path("copies")) == [name] * (not is_copied)
    assert Path("copies", name).exists() == is_copied


def test_the_copy_of_a_private_target_is_private():
    Path("fleet.csv").write_text("mass\n0.8\n1.1\n1.6\n")
    Path("fleet.csv").chmod(0o600)
    train(parameters={"mass": {"bounds": [0.5, 2]}}, target="fleet.csv", curriculum="target", iterations=1)
    assert stat.S_IMODE(Path("run/inputs/target.csv").stat().st_mode) == 0o600


def test_a_known_secret_is_hidden_however_it_is_quoted(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", 'p<a"ss/w0rd')
    quoted = 'p<a"ss/w0rd p&lt;a&quot;ss/w0rd p%3Ca%22ss%2Fw0rd p<a\\"ss/w0rd'
    assert redact(quoted) == "*** *** *** ***"
    link = "http://127.0.0.1:5000/#/experiments/1/runs?workflowType=machine_learning&viewStateShareKey=rlcore-sweep"
    assert redact(link) == link
