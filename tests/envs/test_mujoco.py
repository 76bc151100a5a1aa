from pathlib import Path

import gymnasium
import numpy as np
import pytest
from batches import batch_of, play, play_plain, start
from helpers import collector_for, config

from rlcore import RunError
from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.make import EnvConfig
from rlcore.envs.physics.randomized import RandomizedEnv


def recompiled(name, edit):
    """The environment on a model that MuJoCo's compiler has built with the change."""
    import mujoco

    env = gymnasium.make(name).unwrapped
    spec = mujoco.MjSpec.from_file(env.fullpath)
    edit(spec, env.model)
    env.model = spec.compile()
    env.data = mujoco.MjData(env.model)
    return env


def double_mass(body):
    def edit(spec, model):
        spec.compiler.settotalmass = -1
        spec.compiler.inertiafromgeom = 0
        for part in spec.bodies[1:]:
            own, factor = model.body(part.name), 1 + (part.name == body)
            part.explicitinertial, part.ipos, part.iquat = True, own.ipos, own.iquat
            part.mass, part.inertia = own.mass[0] * factor, own.inertia * factor

    return edit


def set_joint(what, value):
    def edit(spec, _):
        joint = spec.joint("leg_joint")
        old = getattr(joint, what)
        setattr(joint, what, value if np.ndim(old) == 0 else [value, *old[1:]])

    return edit


@pytest.mark.parametrize(
    ("name", "path", "value", "edit"),
    [
        ("Hopper-v5", "body.thigh.mass", 2, double_mass("thigh")),
        ("HalfCheetah-v5", "body.torso.mass", 2, double_mass("torso")),
        ("InvertedPendulum-v5", "body.pole.mass", 2, double_mass("pole")),
        ("Hopper-v5", "joint.leg_joint.armature", 2, set_joint("armature", 2.0)),
        ("Hopper-v5", "joint.leg_joint.damping", 2, set_joint("damping", 2.0)),
        ("Hopper-v5", "joint.leg_joint.stiffness", 9, set_joint("stiffness", 9.0)),
        ("Hopper-v5", "actuator.leg_joint.gear", 2, lambda spec, _: spec.actuators[1].gear.put(0, 400)),
        ("Hopper-v5", "gravity", 2, lambda spec, _: spec.option.gravity.put(2, -19.62)),
    ],
)
def test_mujoco_edits_match_a_recompiled_model_and_do_not_drift(name, path, value, edit):
    batch = batch_of({"id": name, "backend": "gymnasium"}, {path: {"range": [0.5, 10], "relative": value == 2}})
    actions = np.random.default_rng(0).uniform(-0.5, 0.5, (50, *batch.action_space.shape))
    member, expected = batch.envs[0], play_plain(recompiled(name, edit), actions)
    for earlier in (3.0, 0.7, value):
        member.reset([earlier], 0)
    ours = [member.env.unwrapped.step(action)[0] for action in actions.astype(np.float32)]
    assert np.abs(ours - expected).max() < 1e-9
    assert np.abs(expected - play_plain(gymnasium.make(name).unwrapped, actions)).max() > 1e-3


def test_an_absolute_mujoco_mass_scales_the_inertia_too():
    absolute = batch_of({"id": "Hopper-v5"}, {"body.thigh.mass": [1, 10]})
    relative = batch_of({"id": "Hopper-v5"}, {"body.thigh.mass": {"range": [1, 3], "relative": True}})
    actions = np.full((10, 3), 0.2)
    assert np.array_equal(
        play(absolute, [2 * absolute.nominal["body.thigh.mass"]], actions), play(relative, [2], actions)
    )


@pytest.mark.parametrize("path", ["friction", "geom.floor.friction", "geom.foot_geom.friction"])
@pytest.mark.parametrize("friction", [0.3, 2.5])
def test_hoppers_contacts_have_the_friction_asked_for(path, friction):
    batch, seen = batch_of({"id": "Hopper-v5", "backend": "gymnasium"}, {path: [0.1, 3]}), set()
    start(batch, [friction])
    for _ in range(60):
        batch.step(np.zeros((1, 3), np.float32))
        contacts = batch.envs[0].env.unwrapped.data.contact
        seen |= set(contacts.friction[(contacts.geom == 4).any(1), 0])  # those of the foot
    assert seen == {friction}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("multiples", "expected"),
    [
        ({"geom.bfoot.friction": 2}, (0.8, 0.4)),
        ({"geom.bfoot.friction": 0.5, "geom.ffoot.friction": 2}, (0.2, 0.8)),
        ({"geom.bfoot.friction": 0.5, "friction": 3}, (0.6, 1.2)),
    ],
)
def test_each_foot_gets_its_own_multiple_of_friction(multiples, expected, order):
    paths = list(multiples)[::order]
    parameters = {path: ParameterConfig(range=(0.1, 3), relative=True) for path in paths}
    cheetah = RandomizedEnv(EnvConfig(id="HalfCheetah-v5"), parameters)
    for _ in range(2):
        cheetah.reset([multiples[path] for path in paths], 0)
    back, front, floor = (cheetah.env.unwrapped.model.geom(name).friction[0] for name in ("bfoot", "ffoot", "floor"))
    assert (max(back, floor), max(front, floor)) == pytest.approx(expected)


@pytest.mark.parametrize("order", [1, -1])
def test_absolute_values_apply_before_multiples(order):
    pairs = [("body.torso.mass", False, 3), ("body.*.mass", True, 2)][::order]
    parameters = {path: ParameterConfig(range=(1, 5), relative=relative) for path, relative, _ in pairs}
    hopper = RandomizedEnv(EnvConfig(id="Hopper-v5"), parameters)
    hopper.reset([value for *_, value in pairs], 0)
    assert hopper.env.unwrapped.model.body("torso").mass[0] == 6


@pytest.mark.parametrize("backend", ["gymnasium", "mujoco"])
def test_a_diverged_simulation_ends_only_its_own_episode_and_leaves_no_log(backend):
    parameters = {"actuator.*.gear": {"range": [1, 1e12], "relative": True}}
    settings = config(env={"id": "HalfCheetah-v5", "backend": backend, "max_episode_steps": 5}, parameters=parameters)
    played = []
    for first in (1e12, 1):
        with collector_for(settings, 3, [[first], [1], [2]]) as collector:
            collector.start(3)
            collector.finish(lambda *_: np.ones((3, 6), np.float32), None)
            played.append(collector.episodes())
            if first > 1:
                with pytest.raises(RunError, match=r"diverged, in the context actuator.*33% of the episodes"):
                    collector.require_few_divergences()
    troubled, calm = played
    assert (troubled.diverged.tolist(), troubled.lengths.tolist(), troubled.returns[0]) == ([1, 0, 0], [1, 5, 5], 0)
    assert troubled.returns[1:].tolist() == calm.returns[1:].tolist()
    assert not list(Path().iterdir())
