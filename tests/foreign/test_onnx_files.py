"""A graph is played by what its names and the user say, and is otherwise refused with the way to say it."""

import shlex
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import onnx.parser
import pytest
from gymnasium.spaces import Box, Dict
from helpers import cli, config_file, table
from playing import CARTPOLE, PENDULUM, actions_of, actor_for, evaluate

from rlcore import InputError

SEEN = np.float32([[0.5, -0.25, 3], [-1, 0.75, 0.5]])
FIRST, SECOND = SEEN[:, :1], SEEN[:, 1:2]
COLUMNS = "first, second, third = Split<axis=1>(obs)"


def graph(signature, body, **metadata):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> policy {signature} {{ {body} }}')
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "net.onnx")
    return "net.onnx"


def outputs(*names, played=None):
    """The output `played` is the first number observed, and every other output is the second."""
    body = " ".join(f"{name} = Identity({'first' if name == played else 'second'})" for name in names)
    return graph(f"(float[N,3] obs) => ({', '.join(f'float[N,1] {x}' for x in names)})", f"{COLUMNS} {body}")


@pytest.mark.parametrize(
    ("names", "played"),
    [
        (["value", "mu", "log_std"], "mu"),
        (["action_log_std", "action_mean"], "action_mean"),
        (["action_value", "mu", "action"], "action"),
        (["values", "log_prob", "output"], "output"),
        (
            ["version_number", "continuous_actions", "deterministic_continuous_actions"],
            "deterministic_continuous_actions",
        ),
    ],
)
def test_the_action_is_found_by_its_name_wherever_it_stands(names, played):
    for order in (names, names[::-1]):
        assert actions_of(outputs(*order, played=played), SEEN) == pytest.approx(FIRST)


@pytest.mark.parametrize(
    "names",
    [["output_0", "output_1"], ["value"], ["value", "latent"], ["obs_mean", "y"], ["arm_actions", "leg_actions"]],
)
def test_an_action_that_no_name_singles_out_must_be_stated(names):
    with pytest.raises(InputError, match=r"which of its outputs .* --policy net\.onnx,action=OUTPUT"):
        actor_for(path := outputs(*names, played=names[-1]))
    assert actions_of(f"{path},action={names[-1]}", SEEN) == pytest.approx(FIRST)


def test_an_input_is_never_fed_by_an_output_that_only_has_its_shape():
    path = graph(
        "(float[N,2] command, float[N,3] obs) => (float[N,2] next_command, float[N,1] actions)",
        f"{COLUMNS} next_command = Concat<axis=1>(first, second) a, b = Split<axis=1>(command) actions = Sub(a, b)",
    )
    with pytest.raises(InputError, match=r"input 'command'.*--policy net\.onnx,input\.command=SOURCE"):
        actor_for(path)
    for source, action in (("0.5:-1", 1.5), ("7", 0), ("parameters.m:1", 0.25)):
        assert actions_of(f"{path},input.command={source}", SEEN).tolist() == [[action]] * 2
    for options, message in (
        ("input.command=1:2:3", r"shape \(batch, 2\), but 1:2:3 has \(batch, 3\)"),
        ("input.command=actions", "cannot renew"),
        ("input.command=observaton", "Did you mean 'observation'"),
        ("input.comand=1", r"Did you mean 'input\.command'"),
        ("input.command=1,input.command=2", "one value"),
        ("input.command=1,action_scale=big", "must be `bounds`, a number"),
    ):
        with pytest.raises(InputError, match=message):
            actions_of(f"{path},{options}", SEEN)


ONE, TWO, THREE = (f"c{n} = Constant<value = float {{{n}}}>()" for n in (1, 2, 3))


@pytest.mark.parametrize(
    ("body", "unit"),
    [
        ("actions = Tanh(third)", np.tanh),
        (f"{ONE} t = Tanh(third) u = Mul(t, c1) actions = Identity(u)", np.tanh),
        (f"{THREE} m = Constant<value = float {{-3}}>() c = Clip(third, m, c3) actions = Div(c, c3)", lambda x: x / 3),
        ("actions = Sigmoid(third)", lambda x: np.tanh(x / 2)),
    ],
)
def test_a_squashed_output_needs_its_scale_where_the_bounds_differ(body, unit):
    path = graph("(float[N,3] obs) => (float[N,1] actions)", f"{COLUMNS} {body}")
    with pytest.raises(InputError, match=r"gives actions from (-1|0) to 1.*net\.onnx,action_scale=bounds"):
        actor_for(path)
    # The trainer knew Pendulum's own bounds of 2, and not those that a parameter widens.
    stronger = PENDULUM | {"parameters": {"max_torque": {"range": [1, 5]}}}
    assert actions_of(f"{path},action_scale=bounds", SEEN, stronger) == pytest.approx(2 * unit(SEEN[:, 2:]), abs=1e-6)


def test_a_graph_that_scales_its_own_output_is_played_as_it_is():
    path = graph("(float[N,3] obs) => (float[N,1] actions)", f"{COLUMNS} {TWO} t = Tanh(first) actions = Mul(t, c2)")
    assert actions_of(path, SEEN) == pytest.approx(2 * np.tanh(FIRST))


def test_a_scale_in_the_metadata_is_not_passed_over():
    path = graph(
        "(float[1,3] obs) => (float[1,1] actions)", f"{COLUMNS} actions = Identity(first)", action_scale="0.250"
    )
    with pytest.raises(InputError, match=r"scaled its actions by 0\.250"):
        actor_for(path)
    assert actions_of(f"{path},action_scale=0.25", SEEN) == pytest.approx(FIRST / 4)


@pytest.mark.parametrize(
    "noise",
    [
        "noise = RandomUniformLike(first)",
        "yes = Constant<value = bool {1}>() half = Constant<value = float {0.5}>() noise = Dropout(first, half, yes)",
        "yes = Constant<value = bool {1}>() noise = If(yes) <then_branch = a () => (float[N,1] x) "
        "{ x = RandomNormalLike(first) }, else_branch = b () => (float[N,1] y) { y = Identity(first) }>",
    ],
)
def test_a_sampled_action_is_refused_and_a_steady_one_beside_it_can_be_named(noise):
    signature = "(float[N,3] obs) => (float[N,1] actions, float[N,1] mu)"
    path = graph(signature, f"{COLUMNS} {noise} mu = Identity(first) actions = Add(first, noise)")
    with pytest.raises(InputError, match=r"samples its output 'actions'.*\(mu\)"):
        actor_for(path)
    assert actions_of(f"{path},action=mu", SEEN) == pytest.approx(FIRST)


class Shaped(gymnasium.Env):
    action_space, mass = Box(-9, 9, (1,)), 1.0

    def __init__(self, shape=None):
        self.observation_space = Box(0, 1, shape) if shape else Dict(goal=Box(-9, 9, (1,)), place=Box(-9, 9, (1,)))

    def reset(self, **_):
        return self.observation_space.sample(), {}


def shaped(**kwargs):
    return {"env": {"id": f"{__name__}:Shaped", "kwargs": kwargs}, "parameters": {"mass": {"range": [1, 2]}}}


@pytest.mark.parametrize("prefix", ["", "obs_", "observation_", "input_"])
def test_the_keys_of_a_dict_go_to_the_inputs_that_bear_them(prefix):
    goal, place = f"{prefix}goal", f"{prefix}place"
    path = graph(f"(float[1,1] {place}, float[1,1] {goal}) => (float[1,1] y)", f"y = Sub({goal}, {place})")
    assert actions_of(path, {"goal": FIRST, "place": SECOND}, shaped()) == pytest.approx(FIRST - SECOND)


def test_the_order_of_a_dict_in_one_input_must_be_stated():
    path = graph("(float[N,2] obs) => (float[N,1] y)", "y, other = Split<axis=1>(obs)")
    with pytest.raises(InputError, match=r"in which order.*input\.obs=observation\.goal:observation\.place"):
        actor_for(path, shaped())
    stated = f"{path},input.obs=observation.place:observation.goal"
    assert actions_of(stated, {"goal": FIRST, "place": SECOND}, shaped()) == pytest.approx(SECOND)


def test_an_image_gets_its_channels_first():
    pixel = "flat = Flatten(obs) at = Constant<value = int64[1] {22}>() y = Gather<axis=1>(flat, at)"
    path, images = graph("(float[1,3,4,5] obs) => (float[1,1] y)", pixel), np.random.default_rng(0).random((2, 4, 5, 3))
    assert actions_of(path, images, shaped(shape=[4, 5, 3])) == pytest.approx(images[:, 0, 2, 1:2])
    with pytest.raises(InputError, match=r"\(1, 3, 4, 5\).*\(batch, 5, 4, 3\)"):
        actor_for(path, shaped(shape=[5, 4, 3]))


def test_masks_reach_a_graph_that_takes_them_and_are_not_guessed_for_scores():
    seen, mask = np.float32([[2, 1, 0, 0]]), np.array([[False, True]])
    path = graph(
        "(float[N,4] obs) => (float[N,1] value, float[N,2] logits)",
        "logits, rest = Split<axis=1>(obs) value = ReduceMax<axes=[1]>(rest)",
    )
    with pytest.raises(InputError, match=r"mask forbids.*masks=environment"):
        actions_of(path, seen, CARTPOLE, mask)
    assert [actions_of(f"{path},masks={x}", seen, CARTPOLE, mask)[0] for x in ("environment", "none")] == [1, 0]
    path = graph(
        "(float[N,4] obs, float[N,2] action_masks) => (float[N,2] y)",
        "x, rest = Split<axis=1>(obs) y = Mul(x, action_masks)",
    )
    assert actions_of(path, seen, CARTPOLE, mask).tolist() == [1]
    with pytest.raises(InputError, match="takes action masks"):
        actions_of(path, seen, CARTPOLE)
    path = graph("(float[N,4] obs) => (int64[N,1] action)", "action = ArgMax<axis=1>(obs)")
    with pytest.raises(InputError, match="chose an action that the environment's mask forbids"):
        actions_of(path, seen, CARTPOLE, mask)
    assert actions_of(f"{path},masks=none", seen, CARTPOLE, mask).tolist() == [0]


def test_a_replay_command_keeps_what_was_stated_and_works_in_another_folder(monkeypatch):
    path = outputs("output_0", "output_1", played="output_1")
    task = config_file(env={"id": "Pendulum-v1", "max_episode_steps": 10}, parameters=PENDULUM["parameters"])
    worst = evaluate(task, f"{path},action=output_1,action_scale=2", search=True, episodes=200, bound=-60)[
        "worst_episode"
    ]
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    result = cli(*shlex.split(worst["replay"])[1:], "--out", "again", "--no-prefect")
    assert result.exit_code == 0, result.output
    assert float(table("again/episodes.csv")[0]["return"]) == pytest.approx(worst["return"])
