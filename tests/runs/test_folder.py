import shutil
from pathlib import Path
from typing import Annotated

import pytest
from helpers import bits, config, contents, table, train
from hill_climb import HillClimb, HillClimbConfig

import rlcore
from rlcore import InputError
from rlcore.learners import Fixed
from rlcore.learners.ppo.learner import Ppo
from rlcore.runs.folder import RunFolder
from rlcore.training.opening import create


def test_nothing_is_overwritten():
    train()
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("my own")
    before = contents(".")
    with pytest.raises(InputError, match=r"already holds a run.*rlcore resume"):
        train()
    with pytest.raises(InputError, match="would overwrite"):
        train(out="mine")
    with pytest.raises(InputError, match="holds no run"):
        rlcore.resume("mine")
    longer = {"env.wrappers": ["gymnasium.wrappers:TimeAwareObservation"], "env.max_episode_steps": 20}
    for change, message in (
        ({"seed": 1}, "seed cannot change"),
        ({"learner.hidden": [3]}, r"learner\.hidden cannot change"),
        ({"iterations": 2}, "iterations: the run has already done 3"),
        ({"curriculum.kind": "uniform"}, r"curriculum\.kind cannot change"),
        ({"env.kwargs.typo": 1}, "cannot make toys:Slider.*typo"),
        (longer, r"observations were Box\(-inf, inf, \(2,\)"),
        ({"iterations": 9, "max_steps": 2650}, "max_steps: the run has used up its 2,650"),
    ):
        with pytest.raises(InputError, match=message):
            rlcore.resume("run", change, track=False)
    assert contents(".") == before


@pytest.mark.slow
@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-1] + bytes([b[-1] ^ 1])])
def test_a_damaged_checkpoint_names_its_cure(damage):
    train()
    whole, newest = bits("run"), RunFolder("run").journal.checkpoints()[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    before = contents("run")
    for use in (rlcore.resume, rlcore.load_policy):
        with pytest.raises(InputError, match=r"000003.* is damaged.*delete it.*000002"):
            use("run")
    assert contents("run") == before
    newest.unlink()
    rlcore.resume("run", track=False)
    assert bits("run") == whole


@pytest.mark.parametrize("iterations", [2, 3])
def test_a_run_without_its_checkpoints_is_not_started_over(iterations):
    train(iterations=iterations)
    shutil.rmtree("run/checkpoints")
    before = contents("run")
    for use in (rlcore.resume, rlcore.load_policy):
        with pytest.raises(InputError, match=f"lacks the checkpoints of the run's {iterations} iterations"):
            use("run")
    assert contents("run") == before


def test_more_steps_for_a_run_that_has_no_iterations_left_are_refused():
    train({"max_steps": 9000})
    with pytest.raises(InputError, match="iterations: the run has done all 3"):
        rlcore.resume("run", {"max_steps": 20_000}, track=False)


@pytest.mark.slow
def test_an_override_can_mend_a_bad_edit_of_the_config():
    train()
    path = Path("run/config.yaml")
    path.write_text(path.read_text().replace("attempts: 3", "attempts: 0"))
    assert rlcore.resume("run", {"attempts": 2}, track=False)["status"] == "finished"
    assert rlcore.load_config(path).attempts == 2


def test_a_misspelt_argument_leaves_no_folder():
    with pytest.raises(TypeError, match="Did you mean 'track'"):
        rlcore.run(config(), "run", trak=False)
    assert not Path("run").exists()


def test_a_policy_loads_although_its_checkpoint_goes_while_the_learner_is_built(monkeypatch):
    train()
    expected, build = rlcore.load_policy("run").act([[1, 0]]), Ppo.__init__
    monkeypatch.setattr(Ppo, "__init__", lambda *given: shutil.rmtree("run/checkpoints") or build(*given))
    assert rlcore.load_policy("run").act([[1, 0]]) == expected


def test_a_run_can_be_moved_and_extended():
    train()
    Path("run").rename("moved")
    assert rlcore.resume("moved", ["iterations=5"], track=False)["iterations"] == 5
    assert rlcore.load_config("moved/config.yaml").iterations == len(table("moved/metrics.csv")) == 5


def test_one_writer_at_a_time():
    with create(config(), "run").writing(), pytest.raises(InputError, match="Another process"):
        rlcore.resume("run", track=False)


def test_a_newer_format_is_refused():
    manifest = create(config(), "run").path / "run.json"
    manifest.write_text(manifest.read_text().replace('"format": 3', '"format": 4'))
    with pytest.raises(InputError, match="Upgrade rlcore"):
        rlcore.load_policy("run")


class MarkedConfig(HillClimbConfig):
    encoding: Annotated[int, Fixed] = 0


class Marked(HillClimb):
    Config = MarkedConfig


@pytest.mark.parametrize(
    ("learner", "key", "value"),
    [
        ("ppo", "network", "toys:narrow_net"),
        ("reinforce", "network", "toys:narrow_net"),
        ("zero-order", "model", "toys:shared_scorer"),
        (f"{__name__}:Marked", "encoding", 1),
    ],
)
def test_a_fixed_setting_cannot_change_on_resume(learner, key, value):
    task = {"env": "toys:Match", "parameters": {"pay": {"range": [1, 2]}}} if learner == "zero-order" else {}
    create(config(learner=learner, **task), "run")
    with pytest.raises(InputError, match=rf"learner\.{key} cannot change"):
        rlcore.resume("run", {f"learner.{key}": value}, track=False)
