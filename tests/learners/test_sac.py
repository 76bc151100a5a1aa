import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import SLIDER, bits, cli, collector_for, config, config_file, table, train, train_until
from scipy.optimize import minimize
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import rlcore
from rlcore.envs.spaces import ActionMap
from rlcore.learners import Budget
from rlcore.learners.base import TaskTraits
from rlcore.learners.sac import networks
from rlcore.learners.sac.annealing import Annealed
from rlcore.learners.sac.config import SacConfig
from rlcore.learners.sac.replay import Replay
from rlcore.learners.sac.weighting import episode_weights
from rlcore.policies.observer import Spaces
from rlcore.runs.folder import RunFolder
from rlcore.support.tensor_file import read_tensors
from rlcore.support.torch_steps import seeded_torch
from rlcore.training import stages
from rlcore.training.checks.check import resolve
from rlcore.training.checks.pace import pace_advice, steps_per_second

SAC = {"kind": "sac", "envs": 4, "random_steps": 40, "minibatch": 32, "hidden": [16], "critic_hidden": [32]}
SMALL = {
    "learner": SAC,
    "curriculum": "auto",
    "steps_per_iteration": 100,
    "evaluation": SLIDER["evaluation"] | {"maps": False},
}
ATOMS = np.linspace(-networks.LARGEST_VALUE, networks.LARGEST_VALUE, networks.ATOMS)


def stored(folder="run"):
    return sorted(path.stem for path in Path(folder, "replay").iterdir())


def test_log_probabilities_are_those_of_torchs_squashed_gaussian():
    torch.manual_seed(0)
    policy, inputs, noise = networks.SquashedPolicy(3, [8], 2), 5 * torch.randn(50, 4), torch.randn(50, 2)
    actions, log_probabilities = policy(inputs, noise)
    means = policy(inputs, 0 * noise)[0].double().atanh()
    deviations = (actions.double().atanh() - means) / noise
    expected = TransformedDistribution(Normal(means, deviations), TanhTransform()).log_prob(actions.double()).sum(1)
    assert log_probabilities.detach() == pytest.approx(expected.detach(), abs=2e-3)


def test_a_projection_gives_each_atom_what_lies_within_a_step_of_it():
    rng = np.random.default_rng(0)
    probabilities, values = rng.dirichlet(np.ones(len(ATOMS)), 6), rng.uniform(-7, 7, (6, len(ATOMS)))
    nearness = 1 - np.abs(values.clip(ATOMS[0], ATOMS[-1])[..., None] - ATOMS) / (ATOMS[1] - ATOMS[0])
    expected = np.einsum("ni,nij->nj", probabilities, nearness.clip(0))
    assert networks.project(torch.tensor(probabilities), torch.tensor(values)).numpy() == pytest.approx(expected)


def filled(blocks, capacity=1000):
    """Two environments, whose states and rewards count their steps. Every seventh ends an episode of one of them."""
    replay, time = Replay(2, 1), 0
    for _ in range(blocks):
        replay.begin_block(np.zeros((8, 0)), 20, capacity)
        for time in range(time, time + 10):  # noqa: B020
            states = np.array([[time, 0], [time, 1]], np.float32)
            replay.begin_episodes(np.full(2, time % 7 == 0), states, np.zeros((2, 0)))
            ends = np.array([time % 7 == 6, False])  # the second one only meets its time limit
            replay.add(states[:, :1] / 100, np.full(2, time), ends, np.add(states, [1, 0]))
        replay.end_block()
        time += 1
    return replay


@pytest.mark.parametrize(("capacity", "oldest"), [(1000, 0), (45, 20)])
def test_windows_stop_at_the_end_of_an_episode_or_a_block(capacity, oldest):
    drawn = filled(4, capacity).draw(2000, 3, 0.5, np.random.default_rng(0))
    assert {*map(tuple, drawn.inputs)} == {(time, env) for time in range(oldest, 40) for env in (0, 1)}
    for (time, env), action, total, discount, reached in zip(*drawn, strict=True):
        end = min(time + 3, time // 7 * 7 + 7, time // 10 * 10 + 10)
        assert total == sum(0.5**age * (time + age) for age in range(int(end - time)))
        assert discount == (0 if env == 0 and end % 7 == 0 else 0.5 ** (end - time))
        assert (action[0], *reached) == (pytest.approx(time / 100), end, env)


@pytest.mark.parametrize("parameters", [1, 14, 200])
def test_a_curriculum_that_stands_still_weights_nothing(parameters):
    rng = np.random.default_rng(parameters)
    contexts, wanted = rng.random((300, parameters)), rng.random((1024, parameters))
    assert episode_weights(contexts, rng.integers(1, 1000, 300), wanted) == pytest.approx(1)


def test_weighted_episodes_follow_a_curriculum_that_has_moved():
    rng = np.random.default_rng(0)

    def two_modes(count):
        return np.column_stack([rng.choice([-3, 3], count) + rng.normal(0, 0.2, count), rng.normal(1, 0.5, (count, 3))])

    contexts = np.vstack([rng.uniform(-4, 4, (3000, 4)), two_modes(500)])
    shares = episode_weights(contexts, np.ones(3500), two_modes(1024)) / 3500
    assert shares @ (np.abs(np.abs(contexts[:, 0]) - 3) < 1) > 0.95
    assert shares @ (contexts[:, 0] > 0) == pytest.approx(0.5, abs=0.06)
    assert shares @ contexts[:, 1:] == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("weighs", [True, False])
def test_the_policy_suits_the_present_contexts_and_not_those_of_most_stored_steps(weighs, monkeypatch):
    if not weighs:
        monkeypatch.setattr("rlcore.learners.sac.replay.episode_weights", lambda known, *_: np.ones(len(known)))
    learner = SAC | {"envs": 20, "learning_rate": 0.01, "gamma": 0, "minibatch": 64}
    settings = resolve(config(env="toys:Aim", parameters={"mark": {"range": [-1, 1]}}, learner=learner))[0]
    sac, rng = None, np.random.default_rng(0)
    for mark, steps, updates in ((-1, 6000, 0.005), (1, 2000, 0.25)):
        with collector_for(settings, 20, np.full((256, 1), mark)) as collector:
            sac = sac or settings.learner_class()(settings.learner, collector.spaces, rng)
            sac.config = settings.learner.with_derived(updates_per_step=updates)
            sac.train(collector, Budget(steps), rng)
            action = sac.policy()(collector.view, None)[0, 0]
    assert action == pytest.approx(1 if weighs else -1, abs=0.4)


@pytest.mark.parametrize(("terminates", "pay"), [(True, 1.0), (False, 1.0), (False, -3e4)])
def test_values_look_past_a_time_limit_but_not_past_a_terminal_state_at_any_scale(terminates, pay, monkeypatch):
    monkeypatch.setattr(networks, "FIRST_TEMPERATURE", 1e-9)
    env = {"id": "toys:Aim", "kwargs": {"terminates": terminates, "wage": pay, "strictness": 0}}
    learner = SAC | {"gamma": 0.8, "learning_rate": 0.01, "updates_per_step": 0.5}
    train(**SMALL | {"env": env, "parameters": {}, "learner": learner, "steps_per_iteration": 600})
    value = float(table("run/metrics.csv")[-1]["learner/value"])
    assert value == pytest.approx(pay if terminates else 5 * pay, rel=0.05)


def test_shrinking_is_the_proximal_step_of_the_group_lasso():
    weights = np.random.default_rng(0).normal(0, [[0.1], [0.5], [2]], (3, 4))

    def cost(flat):
        near = flat.reshape(3, 4)
        return ((near - weights) ** 2).sum() / 2 + 0.3 * np.sqrt(4) * np.sqrt((near**2).sum(1) + 1e-12).sum()

    networks.shrink_inputs(shrunk := torch.tensor(weights), 0.3)
    assert shrunk.numpy().ravel() == pytest.approx(minimize(cost, weights.ravel()).x, abs=1e-3)
    assert not shrunk[0].any()


def test_among_many_inputs_those_that_do_not_matter_lose_their_weights(monkeypatch):
    def prominence_of_first_input():
        spaces = Spaces(Box(-1, 1, (300,)), Box(-1, 1, (1,)), 300, 300)
        with seeded_torch(np.random.default_rng(0)):
            nets = networks.Networks(SacConfig(**SAC), spaces, 1, torch.device("cpu"))
            annealed = Annealed.at(0, SacConfig(**SAC, learning_rate=0.005))
            for number in range(1200):
                inputs, actions = torch.randn(64, 300), 2 * torch.rand(64, 1) - 1
                batch = inputs, actions, inputs[:, 0] * actions[:, 0], torch.zeros(64), inputs
                nets.update(batch, torch.randn(2, 64, 1), number, annealed)
        sizes = torch.stack([nets.critics.weights[0][0, :300].norm(dim=1), nets.policy.net[0].weight.norm(dim=0)])
        return sizes[:, 0] / sizes[:, 1:].mean(1)

    shrunk = prominence_of_first_input()
    monkeypatch.setattr(networks, "INPUT_SHRINKAGE", 0)
    assert (shrunk > 2.5 * prominence_of_first_input()).all()


@pytest.mark.parametrize(("seen_by", "is_blurred"), [("critic", True), ("both", False)])
def test_only_parameters_that_the_policy_does_not_see_are_blurred(seen_by, is_blurred, monkeypatch):
    batches = []
    monkeypatch.setattr(networks.Networks, "update", lambda _, batch, *__: batches.append(batch) or {})
    learner, env = SAC | {"minibatch": 500}, {"id": "toys:Aim", "kwargs": {"terminates": False}}
    given = {"env": env, "parameters": {"mark": {"range": [-1, 1]}}, "observation": {"parameters": seen_by}}
    settings, rng = resolve(config(**given, learner=learner))[0], np.random.default_rng(0)
    with collector_for(settings, 4, np.resize([-1.0, 1.0], (256, 1))) as collector:
        sac = settings.learner_class()(settings.learner, collector.spaces, rng)
        sac.train(collector, Budget(240), rng)
    first, last = (batches[-1][index][:, -1].numpy() for index in (0, 4))
    assert (first == last).all()
    assert (abs(first) - 1).std() == pytest.approx(is_blurred * sac.replay.episodes**-0.2, abs=0.1)


@pytest.mark.parametrize(("parameters", "steps"), [({}, 1), ({"lag": {"path": "action_delay", "range": [0, 2]}}, 3)])
def test_a_target_spans_several_long_steps_if_actions_are_delayed(parameters, steps):
    assert resolve(config(env="Pendulum-v1", parameters=parameters, learner="sac"))[0].learner.return_steps == steps


@pytest.mark.parametrize(
    ("seconds", "gamma", "pessimism"), [(0.008, 0.996, 0.2), (0.02, 0.99, 0.5), (0.05, 0.99, 1), (None, 0.99, 0.5)]
)
def test_short_steps_get_a_longer_horizon_and_less_pessimism(seconds, gamma, pessimism):
    derived = SacConfig(kind="sac").for_task(TaskTraits(ActionMap(Box(-1, 1, (1,))), 1000, seconds))
    assert (derived.gamma, derived.pessimism) == pytest.approx((gamma, pessimism))


@pytest.mark.parametrize(("budget", "random_steps"), [(3000, 300), (300_000, 5000)])
def test_a_short_run_is_not_spent_on_random_steps(budget, random_steps):
    settings = rlcore.load_config({"env": "Pendulum-v1", "learner": "sac", "max_steps": budget})
    assert resolve(settings)[0].learner.random_steps == random_steps


@pytest.mark.parametrize(("gamma", "horizons"), [(0.9975, [100, 200, 400, 400]), (0.9, [10] * 4), (0, [1] * 4)])
def test_only_a_long_horizon_is_reached_gradually(gamma, horizons):
    gammas = np.array([Annealed.at(x, SacConfig(kind="sac", gamma=gamma)).gamma for x in (0, 0.4, 0.8, 1)])
    assert 1 / (1 - gammas) == pytest.approx(horizons)


@pytest.mark.parametrize(("pessimism", "value"), [(0, 1), (0.5, -1), (1, -3)])
def test_pessimism_moves_a_value_from_the_critics_mean_to_the_lower_one(pessimism, value):
    spaces = Spaces(Box(-1, 1, (2,)), Box(-1, 1, (1,)), 2, 2)
    nets = networks.Networks(SacConfig(**SAC, pessimism=pessimism), spaces, 1, torch.device("cpu"))
    logits = torch.full((2, 1, networks.ATOMS), -50.0)
    logits[0, 0, -1], logits[1, 0, 0], logits[1, 0, -1] = 0, np.log(0.8), np.log(0.2)  # values of 5 and -3
    nets.critics.weights[-1].data.zero_()
    nets.critics.biases[-1].data.copy_(logits)
    assert nets.policy_loss(torch.zeros(4, 2), torch.zeros(4, 1), -1)[1].item() == pytest.approx(value, abs=0.02)


def test_the_policy_that_is_kept_is_an_average_of_the_last_updates(monkeypatch):
    monkeypatch.setattr(networks, "AVERAGED_SHARE", 1)  # which makes it the plain mean of them all
    trained, update = [], networks.Networks.update

    def noting(nets, batch, noise, number, annealed):
        statistics = update(nets, batch, noise, number, annealed)
        if "value" in statistics:
            trained.append(nets.policy.net[0].weight.detach().numpy().copy())
        return statistics

    monkeypatch.setattr(networks.Networks, "update", noting)
    settings, rng = config(learner=SAC), np.random.default_rng(0)
    with collector_for(settings, 4) as collector:
        sac = settings.learner_class()(settings.learner, collector.spaces, rng)
        sac.train(collector, Budget(400), rng)
        acted = sac.policy()(collector.view, None)
        assert sac.save()["policy.net.0.weight"] == pytest.approx(np.mean(trained, 0), abs=1e-6)
        assert sac.export_network().layers[0].weight == pytest.approx(np.mean(trained, 0), abs=1e-6)
        assert np.abs(trained[-1] - np.mean(trained, 0)).max() > 1e-3
        sac.networks.policy.net[0].weight.data.zero_()
        assert np.array_equal(sac.policy()(collector.view, None), acted)


def test_an_iteration_writes_only_its_own_steps_and_old_ones_are_removed():
    sizes = {}

    def note(summary, _):
        sizes.update(
            {
                path.name: (path.stat().st_size, path.stat().st_mtime_ns)
                for path in Path("run/replay").glob("*")
                if path.name not in sizes
            }
        )

    train(**SMALL | {"learner": SAC | {"replay_steps": 250}, "iterations": 5}, watch=note)
    assert stored() == ["000003-1", "000004-1", "000005-1"]
    assert all(sizes[x.name] == (x.stat().st_size, x.stat().st_mtime_ns) for x in Path("run/replay").iterdir())
    assert max(size for size, _ in sizes.values()) < 1.2 * min(size for size, _ in sizes.values())
    assert [float(row["learner/replay_steps"]) for row in table("run/metrics.csv")] == [100, 200, 200, 200, 200]


def test_a_full_buffer_resumes_exactly_and_a_missing_block_is_named():
    sections = SMALL | {"learner": SAC | {"replay_steps": 250}, "iterations": 5, "observation": {"history": 2}}
    train(out="whole", **sections)
    train_until(3, **sections)
    shutil.copytree("run", "lacking")
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")
    Path("lacking/replay/000003-1.safetensors").unlink()
    with pytest.raises(rlcore.InputError, match=r"000003-1.*replay buffer.*warm_start"):
        rlcore.resume("lacking", track=False)


def test_a_poor_attempts_retry_goes_back_to_the_buffer_as_it_was():
    def sample(job, attempt):
        attempt = stages.score_attempt(job, attempt)
        is_poor = (job.iteration, job.attempt) == (1, 1)
        return replace(attempt, score=-1e9, fault="Poor.") if is_poor else attempt

    curriculum = {"kind": "spdr", "performance_bound": -1e6, "episodes": 24}
    rlcore.run(config(**SMALL | {"curriculum": curriculum}), "run", track=False, stages=rlcore.Stages(sample=sample))
    assert stored() == ["000001-1", "000002-2", "000003-1"]
    assert [float(row["learner/replay_steps"]) for row in table("run/metrics.csv")] == [100, 200, 300]


@pytest.mark.parametrize(("change", "held"), [({"env.kwargs.steps": 10}, 100), ({"learner.envs": 5}, 400)])
def test_steps_from_another_simulator_are_not_replayed(change, held):
    train(**SMALL)
    rlcore.resume("run", change | {"iterations": 4}, track=False)
    assert float(table("run/metrics.csv")[-1]["learner/replay_steps"]) == held


def test_a_warm_start_takes_the_networks_but_no_steps_and_may_add_a_parameter():
    train(out="base", **SMALL)
    parameters = {"drag": {"range": [0.4, 0.6]}} | SLIDER["parameters"]
    train(**SMALL | {"warm_start": "base", "parameters": parameters, "iterations": 1})
    assert float(table("run/metrics.csv")[0]["learner/replay_steps"]) == 100
    before, after = (
        read_tensors(x)[0]["critic.weights.0"]
        for x in (RunFolder("base").journal.policy(), RunFolder("run").warm_start)
    )
    assert np.array_equal(np.delete(after, 3, axis=1), before)
    assert not after[:, 3].any()


@pytest.mark.parametrize(
    "sections",
    [
        *({"curriculum": kind} for kind in ("spdr", "doraemon", "adr", "currot")),
        {"env": "Pendulum-v1", "parameters": {"m": {"range": [0.5, 1.5]}, "action_delay": {"range": [0, 2]}}},
        {"env": {"id": "Pendulum-v1", "backend": "torch"}, "parameters": {"m": {"range": [0.5, 1.5]}}},
        {"reward": {"path": "unused", "type": "toys:slider_reward", "options": {"kind": "true"}}},
    ],
    ids=["spdr", "doraemon", "adr", "currot", "compiled", "tensors", "reward net"],
)
def test_it_trains_under(sections):
    Path("unused").touch()
    train(**SMALL | {"iterations": 2} | sections)
    assert float(table("run/metrics.csv")[-1]["learner/gradient_steps"]) in (12, 13)


OTHER_VALUES = {"envs": 5, "updates_per_step": 0.25, "minibatch": 8, "learning_rate": 0.01, "gamma": 0.5}
OTHER_VALUES |= {"pessimism": 0.1}
OTHER_VALUES |= {"return_steps": 1, "replay_steps": 100, "random_steps": 8, "hidden": [4], "critic_hidden": [4]}


@pytest.mark.parametrize("option", sorted(SacConfig.model_fields.keys() - {"kind", "device"}))
def test_every_option_changes_what_is_learned(option):
    def learned(**changes):
        settings, sac, rng = config(learner=SAC | changes), None, np.random.default_rng(0)
        for _ in range(2):
            with collector_for(settings, settings.learner.envs) as collector:
                sac = sac or settings.learner_class()(settings.learner, collector.spaces, rng)
                sac.train(collector, Budget(80), rng)
        return sac.save()["policy.net.0.weight"]

    plain = learned()
    assert np.array_equal(learned(), plain)
    assert not np.array_equal(learned(**{option: OTHER_VALUES[option]}), plain)


def test_every_metric_is_on_its_page():
    train(**SMALL)
    page = (Path(__file__).parents[2] / "docs/learners/sac.md").read_text()
    assert [
        name for name in table("run/metrics.csv")[0] if name.startswith("learner/") and f"`{name}`" not in page
    ] == []


def test_check_advises_sac_for_a_slow_simulator_and_ppo_for_a_fast_one():
    slow, spaces = resolve(config({"env.kwargs.pause": 2e-3}))
    assert steps_per_second(slow) <= 500
    assert "sac should get further" in cli("check", config_file({"env.kwargs.pause": 2e-3})).output
    advice = pace_advice(slow.with_derived(max_steps=10**6, iterations=10**5), spaces, 100_000)
    assert "1,000,000 steps take about 20 seconds with ppo, and 8 minutes with sac" in advice
    assert advice.endswith("ppo should get further.")
    assert "sac" not in pace_advice(*resolve(rlcore.load_config("cartpole")), 100)
