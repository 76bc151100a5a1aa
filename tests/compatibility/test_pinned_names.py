"""A program written against a release keeps working: its names, arguments, flags and keys are all still there."""

import json
import subprocess
import sys
import tomllib
from dataclasses import fields
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import surface
from helpers import ROOT, TESTS, config, table, train

import rlcore
from rlcore.curricula import Curriculum, SampledConfig, Update
from rlcore.learners import Learner
from rlcore.rewards import layers, nets
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Position
from rlcore.tracking.model import write_model

RELEASED = json.loads((TESTS / "data/format_1/surface.json").read_text())


def test_every_function_class_and_flow_takes_the_arguments_it_did():
    now = surface.callables()
    for name, before in RELEASED["callables"].items():
        positional = [argument.rstrip("=") for argument in before if argument[0] != "*"]
        assert [argument.rstrip("=") for argument in now[name][: len(positional)]] == positional, name
        assert {x.strip("*=") for x in before} <= {x.strip("*=") for x in now[name]}, name
        required = {argument for argument in now[name] if not argument.endswith("=")}
        assert name == "Request" or required <= set(before), name


@pytest.mark.parametrize(("part", "read"), [("commands", surface.commands), ("config", surface.config_keys)])
def test_every_flag_and_config_key_remains(part, read):
    now = read()
    assert {name: set(before) - set(now[name]) for name, before in RELEASED[part].items()} == {
        name: set() for name in RELEASED[part]
    }


def test_the_script_and_subpackages_are_found_as_before():
    assert (
        tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["rlcore"] == "rlcore_flows.cli:main"
    )
    script = "import rlcore; rlcore.curricula.spdr.solve, rlcore.learners.Learner, rlcore.rewards.register, rlcore.envs"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("name", "entry_point", "parameter"),
    [
        ("rlcore/PointMassGate-v0", "rlcore.envs.point_mass:PointMassEnv", "friction"),
        ("rlcore/HomeWorld-v0", "rlcore.envs.home_world:HomeWorld", "mislead"),
    ],
)
def test_our_environments_stay_where_they_are_registered(name, entry_point, parameter):
    made = type(gymnasium.make(name).unwrapped)
    assert gymnasium.spec(name).entry_point == f"{made.__module__}:{made.__name__}" == entry_point
    with pytest.raises(rlcore.InputError, match="-1 is impossible"):  # known only if the class is recognised
        train(env=name, parameters={parameter: {"range": [-1, 1]}})


def test_new_mlflow_models_name_the_loader_that_stored_ones_do():
    train(iterations=1)
    write_model(RunFolder("run"), "0", Path("model"))
    for model in (Path("model"), TESTS / "data/format_1/mlflow-model"):
        assert "loader_module: rlcore.tracking.model\n" in (model / "MLmodel").read_text()


def test_names_that_files_hold():
    assert [field.name for field in fields(Position)][:3] == ["iterations", "train_steps", "curriculum"]
    assert set(nets._NETS) >= {"Basic", "Cnn", "Ensemble", "Shaped", "Gail", "Normalized", "AddStd"}
    assert set(layers._CLASSES) >= {"RunningNorm", "EMANorm", "SqueezeLayer", "Linear", "Conv2d"}
    for name in ("shaped", "unshaped", "normalized", "unnormalized", "std_added", "processed", "bare"):
        with pytest.raises(KeyError, match="already registered"):
            rlcore.rewards.register(f"RewardNet_{name}", print)


class ReleasedLearner(Learner):
    """Uses all that a plug-in could on the collector, its view and the spaces."""

    def __init__(self, config, spaces, rng):
        self.actions = rlcore.envs.spaces.ActionMap(spaces.action)
        self.network = np.zeros((spaces.inputs, self.actions.outputs))
        assert (spaces.text, spaces.critic_inputs, spaces.observation.shape) == (False, 2, (2,))

    def train(self, collector, budget, rng):
        collector.start(4, paired=True, step_cap=5, recorded=True)
        inputs, critic_inputs, action_mask, first = view = collector.view
        assert (view.inputs is inputs, view.critic_inputs is critic_inputs) == (True, True)
        assert (view.action_mask, action_mask, view.first.all(), first.all()) == (None, None, True, True)
        assert np.array_equal(collector.seen.observations, inputs)
        rewards, terminated, truncated, reached = step = collector.step(self.policy()(view, rng))
        assert (step.rewards, step.terminated, step.truncated, step.reached) == (
            rewards,
            terminated,
            truncated,
            reached,
        )
        assert np.array_equal(collector.reached.observations, reached.inputs)
        assert (collector.running.all(), collector.episode_numbers[0], collector.spaces.inputs) == (True, 0, 2)
        collector.finish(self.policy(), rng)
        return {"steps": collector.steps / collector.size, "length": collector.episodes().lengths.mean()}

    def policy(self):
        return lambda view, rng: self.actions(view.inputs @ self.network)

    def torch_policy(self):
        import torch

        layer = torch.nn.Linear(*self.network.shape, bias=False)
        layer.weight.data = torch.tensor(self.network.T, dtype=torch.float32)
        return layer, None

    def save(self):
        return {"policy.network": self.network}

    def load(self, arrays):
        self.network = arrays["policy.network"]


class ReleasedCurriculum(Curriculum):
    """Uses the space's methods, and explains itself in its own words."""

    Config = SampledConfig

    def __init__(self, config, space):
        super().__init__(config, space)
        self.mean, self.chol = space.gaussian("start")
        assert (space.names, *space.low, *space.high, *space.box("mine")[1]) == (["mass"], 0.5, 2, 2)
        assert (
            space.values(space.contexts(space.base())).shape == space.draw_target(1, np.random.default_rng()).shape[1:]
        )

    def draw(self, count, rng):
        return self.space.draw(self.mean, self.chol, count, rng)

    def moments(self):
        return self.mean, self.chol @ self.chol.T

    def update(self, particles, outlook):
        (_, returns, _), (progress, _) = particles, outlook
        self.mean = self.mean + 0.25
        return Update("moved", "I felt like it", progress, cg_stop_cond=4, performance=returns.mean(), bound=-1.0)

    def save(self):
        return {"mean": self.mean.tolist()}

    def load(self, state):
        self.mean = np.array(state["mean"])


def test_plug_ins_written_against_the_release_train_report_and_export():
    from helpers import cli

    from rlcore import Stages

    sample = Stages().sample

    sampled = []
    stages = Stages(sample=lambda job, attempt: sampled.append(job.iteration) or sample(job, attempt))
    kinds = {"learner": f"{__name__}:ReleasedLearner", "curriculum": f"{__name__}:ReleasedCurriculum"}
    assert rlcore.run(config(iterations=2, **kinds), "run", track=False, stages=stages)["status"] == "finished"
    assert sampled == [0, 1]
    row, metrics = table("run/optimizer.csv")[-1], table("run/metrics.csv")[-1]
    assert (row["reason"], row["cg_stop_cond"], row["objective_output"], row["mean"]) == (
        "I felt like it",
        "4",
        "1.0",
        "[1.5]",
    )
    assert (metrics["learner/steps"], metrics["learner/length"]) == ("20.0", "5.0")
    assert cli("export", "run").exit_code == 0
