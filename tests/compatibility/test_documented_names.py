"""Programs, command lines, configs and deployments that follow a release's manual keep working."""

import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import typer
from helpers import TESTS, cli, config, config_file, summary, table, train

import rlcore
from rlcore.config.run_config import flatten_keys
from rlcore.curricula import Curriculum, Gaussian, SampledConfig, Update, spdr
from rlcore.envs.spaces import ActionMap
from rlcore.learners import Learner
from rlcore.runs.folder import RunFolder
from rlcore.tracking.model import write_model
from rlcore_flows.cli import app

RELEASED = json.loads((TESTS / "data/format_1/surface.json").read_text())
"""The flags, config keys and flow parameters of release ec1baf7."""
FLOWS = {
    "rlcore_flows.training.train": "train",
    "rlcore_flows.studies.compare": "compare",
    "rlcore_flows.studies.sweep": "sweep",
    "rlcore_flows.studies.tune": "tune",
    "rlcore_flows.evaluation.evaluate": "evaluate",
    "rlcore_flows.rewards.validate_rewards": "validate-rewards",
    "rlcore_flows.fits.fit": "fit",
    "rlcore_flows.fits.refit": "refit",
}


def test_the_documented_names_are_found_after_importing_rlcore_alone():
    names = (
        "InputError Randomized RunError Stages check_backend evaluate fit load_config load_policy resume run "
        "curricula.Curriculum curricula.spdr.solve learners.Fixed learners.Learner learners.LearnerConfig "
        "rewards.load_reward rewards.register envs.Allowed envs.Batch envs.RawObservation envs.StepResult"
    )
    script = "import rlcore; " + ", ".join(f"rlcore.{name}" for name in names.split())
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_every_released_flag_is_still_offered(name):
    command = typer.main.get_command(app)
    for word in name.split():
        command = command.commands[word]
    offered = {flag for x in command.params for flag in (*x.opts, *x.secondary_opts)}
    assert {flag for flag in RELEASED["commands"][name] if flag.startswith("--")} <= offered


@pytest.mark.parametrize("kind", RELEASED["config"])
def test_every_released_config_key_can_still_be_set(kind):
    normal = {"mean": 1, "std": 1}
    task = {"env": "Pendulum-v1", "parameters": {"m": {"start": normal, "target": normal}}, "reward": {"path": "net"}}
    section = "learner" if kind in ("ppo", "reinforce", "zero-order", "dqn", "sb3") else "curriculum"
    loaded = rlcore.load_config(task | {section: "nominal" if kind == "any" else kind})
    settings = {}
    for key in RELEASED["config"][kind]:
        value = loaded.model_dump(mode="json")
        for part in (key if kind == "any" else f"{section}.{key}").split("."):
            value = value[part]
        if not isinstance(value, dict | None):
            settings[key if kind == "any" else f"{section}.{key}"] = value
    assert flatten_keys(rlcore.load_config(loaded, settings).data()) == flatten_keys(loaded.data())


@pytest.mark.parametrize(("entrypoint", "name"), FLOWS.items())
def test_a_stored_deployment_finds_its_flow_and_its_parameters(entrypoint, name):
    flow = pkgutil.resolve_name(entrypoint)
    assert flow.name == name
    if released := RELEASED["callables"].get("{}:{} as {}".format(*entrypoint.rsplit(".", 1), name)):
        assert {x.rstrip("=") for x in released} <= flow.parameters.properties.keys()
        assert set(flow.parameters.required) <= {x for x in released if not x.endswith("=")}


def test_the_flows_run_with_the_parameters_that_a_released_deployment_holds(prefect_client):
    train_flow, evaluate_flow = (pkgutil.resolve_name(x) for x, name in FLOWS.items() if name in ("train", "evaluate"))
    train_flow(config=config_file(), out=None, seed=3, overrides=["iterations=1"], root="nightly")
    (run,) = Path("nightly").iterdir()
    assert (RunFolder(run).first_config.seed, summary(run)["iterations"], summary(run)["status"]) == (3, 1, "finished")
    values = [{"mass": 1.5}], 6, 11, 24, 0.25, -100.0, 0
    evaluate_flow(run=str(run), request=dict(zip(RELEASED["callables"]["Request"], values, strict=True)), out="tested")
    assert [float(row["value/mass"]) for row in table("tested/episodes.csv")] == [1.5] * 6


def test_the_solver_can_be_called_by_itself():
    contexts = np.random.default_rng(0).standard_normal((100, 2))
    current, target = Gaussian([0, 0], np.eye(2)), Gaussian([3, 0], np.eye(2))
    step = spdr.solve(current, target, contexts, 5 - contexts[:, 0], kl_step=0.02, performance_bound=0.0)
    # Between unit Gaussians the divergence is half the squared distance. Little of the step goes to the variance.
    assert step.distribution.mean == pytest.approx([0.2, 0], abs=0.01)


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


class DocumentedLearner(Learner):
    """Uses what the manual shows of the collector, its view and the spaces."""

    def __init__(self, config, spaces, rng):
        self.actions = ActionMap(spaces.action)
        self.network = np.zeros((spaces.inputs, self.actions.outputs))

    def train(self, collector, budget, rng):
        collector.start(episodes=4)
        total = 0.0
        while collector.running.any():
            total += collector.step(self.policy()(collector.view, rng)).rewards.sum()
        self.network[0] -= 0.25
        return {"steps": collector.steps, "return": total / 4}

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
        self.network = arrays["policy.network"].copy()


class DocumentedCurriculum(Curriculum):
    """Moves a Gaussian by a fixed step, and explains itself in its own words."""

    Config = SampledConfig

    def __init__(self, config, space):
        super().__init__(config, space)
        self.mean, self.chol = space.gaussian("start")

    def draw(self, count, rng):
        return self.space.draw(self.mean, self.chol, count, rng)

    def moments(self):
        return self.mean, self.chol @ self.chol.T

    def update(self, particles, outlook):
        self.mean = self.mean + 0.25
        return Update("moved", "I felt like it", metrics={"particles_seen": len(particles.returns)})

    def save(self):
        return {"mean": self.mean.tolist()}

    def load(self, state):
        self.mean = np.array(state["mean"])


def test_documented_plug_ins_train_report_and_export():
    sample, sampled = rlcore.Stages().sample, []
    stages = rlcore.Stages(sample=lambda job, attempt: sampled.append(job.iteration) or sample(job, attempt))
    kinds = {"learner": f"{__name__}:DocumentedLearner", "curriculum": f"{__name__}:DocumentedCurriculum"}
    settings = config({"evaluation.keep": "last"}, iterations=2, **kinds)
    assert rlcore.run(settings, "run", track=False, stages=stages)["status"] == "finished"
    assert sampled == [0, 1]
    update, metrics = table("run/optimizer.csv")[-1], table("run/metrics.csv")[-1]
    assert (update["reason"], update["mean"]) == ("I felt like it", "[1.5]")
    assert float(metrics["curriculum/particles_seen"]) == float(metrics["curriculum/particles"])
    assert float(metrics["learner/steps"]) == 4 * 20
    assert float(metrics["learner/return"]) == pytest.approx(float(metrics["train/return"]))
    assert rlcore.load_policy("run").act([[1.0, 0.0]]) == pytest.approx(np.array([[-0.5]]))
    assert cli("export", "run").exit_code == 0
