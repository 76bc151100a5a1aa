"""A config means the same when it is checked, trained on, stored, edited and resumed."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from gymnasium.spaces import Box, Dict, Discrete
from helpers import PROBE, SEEDED, bits, config, config_file, table, train
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from toys import Probe

import rlcore
from rlcore import InputError
from rlcore.config import presets
from rlcore.jobs.studies.plan import plan_comparison
from rlcore.runs.code_snapshot import CodeSnapshot
from rlcore.runs.folder import RunFolder
from rlcore.runs.own_files import OwnFiles
from rlcore.support.yaml_file import dump_yaml, read_yaml
from rlcore.training.checks.check import resolve
from rlcore.training.opening import create

TRICKY = st.sampled_from(
    ["no", "Off", "None", "null", "inf", "1e3", "0x1", "(1, 2)", "2024-01-02", "~", "", "😀", "a: b"]
)
KEYS = TRICKY | st.text("ab.", max_size=2) | st.integers(-2, 2) | st.tuples(st.integers(0, 1))
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | TRICKY
ARRAYS = arrays.arrays(
    st.sampled_from(["f4", "f8", "i2", "?"]), arrays.array_shapes(min_dims=0, min_side=0, max_side=2)
)
VALUES = st.recursive(
    SCALARS | ARRAYS | st.sets(st.integers(0, 5)),
    lambda x: st.lists(x, max_size=3) | st.lists(x, max_size=3).map(tuple) | st.dictionaries(KEYS, x, max_size=3),
    max_leaves=6,
)


def exactly(value):
    """Equal only for the same types, order and values."""
    if isinstance(value, dict):
        return dict, [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [exactly(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, exactly(value.tolist())
    return type(value), repr(sorted(value) if isinstance(value, set) else value)


def shuffled(data, rng):
    if isinstance(data, dict):
        return {key: shuffled(data[key], rng) for key in rng.sample(list(data), len(data))}
    return [shuffled(item, rng) for item in data] if isinstance(data, list) else data


@pytest.mark.slow
@settings(SEEDED, max_examples=60)
@given(
    st.sampled_from(presets.names()),
    st.dictionaries(st.text("abc", min_size=1, max_size=2), VALUES, max_size=3),
    st.permutations(["z", "a.b", "no", "7"]),
)
def test_any_config_survives_config_yaml_in_any_key_order(preset, kwargs, names):
    parameters = {name: {"range": [index, index + 1.5], "nominal": index} for index, name in enumerate(names)}
    wrappers = [{"id": "toys:Capped", "kwargs": kwargs}]
    first = rlcore.load_config(preset, {"env.kwargs": kwargs, "env.wrappers": wrappers, "parameters": parameters})
    shutil.rmtree("run", ignore_errors=True)
    RunFolder("run").create(first, resolve(config())[1], {}, 0.0, CodeSnapshot(OwnFiles(), {}))
    path = Path("run/config.yaml")
    path.write_text(dump_yaml(shuffled(read_yaml(path).data, random.Random(repr(kwargs)))), encoding="utf-8")

    folder = RunFolder("run")
    for read in (folder.read_config(), folder.first_config):
        assert exactly(read.env.kwargs) == exactly(read.env.wrappers[0].kwargs) == exactly(kwargs)
        assert read.context_space().names == names
        assert json.dumps(read.data()) == json.dumps(first.data())
        assert not folder.differences(read)


def test_a_run_whose_config_was_sorted_by_another_tool_resumes_with_the_same_bits():
    task = {"parameters": {"mass": {"range": [0.5, 2]}, "drag": {"range": [0.1, 0.6]}}, "max_steps": 9000}
    train(out="whole", **task)
    train(iterations=1, **task)
    path = Path("run/config.yaml")
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"iterations": 3}, sort_keys=True))
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")


def test_a_study_is_not_continued_with_its_parameters_in_another_order():
    parameters = {"mass": {"range": [0.5, 2]}, "drag": {"range": [0.1, 0.6]}}
    _, (trial, _) = plan_comparison(config_file(parameters=parameters), ["spdr", "target"], 1, Path("out"), []).open()
    create(trial.config, trial.folder)
    swapped = config_file(parameters=dict(reversed(parameters.items())))
    with pytest.raises(InputError, match="parameters in another order"):
        plan_comparison(swapped, ["spdr", "target"], 1, Path("out"), []).open()


def test_the_check_and_training_get_the_arguments_as_given():
    Probe.made.clear()
    given = {"limit": np.inf, "gains": {0: 2.5}, "size": (2, 3), "axis": np.float32([0, 1]), "mode": "off"}
    train(env={"id": "toys:Probe", "kwargs": given | {"mass": np.float64(2), "file": Path("a.xml")}}, **PROBE)
    assert {repr(exactly(made)) for made in Probe.made} == {repr(exactly(given | {"mass": 2.0, "file": "a.xml"}))}
    with pytest.raises(InputError, match=r"env\.kwargs: kwargs\.hook holds a builtin_function"):
        config({"env.kwargs.hook": print})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("no", False), ("Off", False), ("yes", True), ("None", None), ("inf", np.inf), ("(64, 64)", (64, 64))],
)
def test_words_in_arguments_mean_what_people_mean_unless_quoted(typed, meant, caplog):
    Path("c.yaml").write_text(
        f"env:\n id: x\n kwargs:\n  wind: {typed}\n  text: '{typed}'\nparameters: {{m: {{range: [1, 2]}}}}"
    )
    kwargs = rlcore.load_config("c.yaml", [f"env.kwargs.set={typed}"]).env.kwargs
    assert exactly(kwargs) == exactly({"wind": meant, "text": typed, "set": meant})
    assert f"kwargs.wind: {typed} is read as" in caplog.text


def test_text_that_a_stored_run_began_with_stays_text():
    create(config(env={"id": "toys:Probe", "kwargs": {"mode": "off"}}, **PROBE), "run")
    path = Path("run/config.yaml")
    path.write_text(path.read_text().replace("'off'", "off"))  # as format 1 wrote it
    assert RunFolder("run").read_config().env.kwargs == {"mode": "off"}


@pytest.mark.parametrize(
    ("sections", "key", "value", "message"),
    [
        ({}, "learner.initial_log_std", -1, "only acts when a run begins"),
        ({"curriculum": "doraemon"}, "curriculum.concentration", 5, "only acts when a run begins"),
        ({"learner": "sb3"}, "learner.kwargs.policy_kwargs.log_std_init", -1, "only acts when a run begins"),
        ({"curriculum": "spdr"}, "curriculum.discount", 0.9, "automatic performance bound"),
    ],
)
def test_a_change_that_resuming_would_ignore_is_refused(sections, key, value, message):
    create(config(**sections), "run")
    with pytest.raises(InputError, match=f"{key}.*{message}"):
        rlcore.resume("run", {key: value}, track=False)


def test_a_fixed_entropy_coefficient_can_change_on_resume():
    kwargs = {"ent_coef": 0.5, "learning_starts": 30, "batch_size": 4, "policy_kwargs": {"net_arch": [4]}}
    train(env="toys:Probe", learner={"kind": "sb3", "kwargs": kwargs}, **PROBE)
    rlcore.resume("run", {"iterations": 2, "learner.kwargs.ent_coef": 0.125}, track=False)
    assert [row["learner/ent_coef"] for row in table("run/metrics.csv")] == ["0.5", "0.125"]


def test_a_run_is_not_resumed_on_code_whose_observations_have_been_rearranged(monkeypatch):
    parts = [("a", Box(0, 1, (1,))), ("b", Box(0, 1, (2,)))]
    monkeypatch.setitem(Probe.spaces, "observation", Dict(parts))
    monkeypatch.setitem(Probe.spaces, "action", Discrete(2, dtype=np.int32))
    train(env="toys:Probe", **PROBE)
    assert rlcore.resume("run", {"env.timeout": 99}, track=False)["status"] == "finished"
    monkeypatch.setitem(Probe.spaces, "observation", Dict(parts[::-1]))
    with pytest.raises(InputError, match="no longer fits this run, since its observations were"):
        rlcore.resume("run", {"iterations": 2}, track=False)
