"""Sizes and places as paths, against the model that the compiler builds from XML with that value."""

import numpy as np
import pytest
from batches import batch_of, play, play_plain
from robots import Plain
from test_model_paths import BACKENDS, saved

from rlcore import InputError

SCENE = """
<mujoco>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 .1" pos="0 0 -.3"/>
    <geom name="table" type="box" size="{table} .5 .01" pos="{x} 0 -.02"/>
    <geom name="far" type="box" size=".01 .01 .01" pos="-2 0 0"/>
    <body name="shelf" pos="1 0 {shelf}"><geom type="box" size=".2 .2 .01"/></body>
    <body name="cube" pos=".1 0 .15" euler="10 20 0">
      <freejoint/><geom name="cube" type="box" size="{a} {b} {b}" mass=".2"/>
    </body>
    <body name="arm" pos="1 0 .3">
      <inertial pos=".1 0 0" mass="1" diaginertia=".01 .01 .01"/><joint name="swing" axis="0 1 0" damping=".05"/>
      <geom name="rod" type="capsule" size=".01 {rod}"/><geom name="tip" size="{tip}" pos="{reach} 0 0"/>
      <body name="hand" pos="{hand} 0 .1"><joint axis="0 1 0" damping=".01"/><geom size=".02" pos=".05 0 0"/></body>
    </body>
  </worldbody>
  <actuator><motor joint="swing" ctrlrange="0 1"/></actuator>
</mujoco>"""
OWN = {"table": 0.05, "x": 0, "shelf": 0, "a": 0.03, "b": 0.02, "rod": 0.05, "tip": 0.02}
OWN |= {"reach": 0.2, "hand": 0.1}
CASES = [
    ("geom.cube.size", 0.09, {"a": 0.09, "b": 0.06}),
    ("geom.tip.size", 0.15, {"tip": 0.15}),
    ("geom.table.size.x", 0.4, {"table": 0.4}),
    ("geom.rod.size.z", 0.35, {"rod": 0.35}),
    ("geom.table.pos.x", 0.3, {"x": 0.3}),
    ("geom.tip.pos_shift.x", 0.1, {"reach": 0.3}),
    ("body.shelf.pos.z", 0.2, {"shelf": 0.2}),
    ("body.hand.pos_shift.x", 0.1, {"hand": 0.2}),
]
ACTIONS = np.full((55, 1), 0.5)


def motions(env, path, value, changes):
    """The motion under the path, that of the model compiled with the changes, and that of the untouched model."""
    own, changed = saved(SCENE.format(**OWN)), saved(SCENE.format(**OWN | changes), "b.xml")
    batch = batch_of(env | {"kwargs": {"xml": own}}, {path: [value, value + 1]})
    play(batch, [value + 0.01], ACTIONS[:2])
    return play(batch, [value], ACTIONS)[:, 0], *(play_plain(Plain(xml), ACTIONS) for xml in (changed, own))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("path", "value", "changes"), CASES)
def test_a_size_or_a_place_gives_the_compiled_models_motion(backend, path, value, changes):
    ours, compiled, untouched = motions(BACKENDS[backend], path, value, changes)
    assert np.abs(ours - compiled).max() < 1e-6 < 0.01 < np.abs(ours - untouched).max()


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("geom.floor.size", "no size to set"),
        ("geom.cube.size.x", "inertia would be wrong"),
        ("geom.tip.size.x", "shape forbids"),
        ("geom.cube.pos_shift.z", "Move the body"),
        ("body.cube.pos.x", "task's `reset`"),
    ],
)
def test_a_change_that_would_be_wrong_or_inert_is_refused(path, words):
    with pytest.raises(InputError, match=words):
        batch_of(BACKENDS["batch"] | {"kwargs": {"xml": saved(SCENE.format(**OWN))}}, {path: [0.1, 0.2]})
