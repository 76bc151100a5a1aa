import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from rlcore import InputError, load_config
from rlcore.config import presets
from rlcore.config.run_config import flatten_keys
from rlcore.support.yaml_file import dump_yaml, parse_yaml

CLEAN = """\
env:
  id: Pendulum-v1
parameters:
  m: {range: [0.5, 2.0]}
curriculum: {kind: spdr, performance_bound: -300, below_bound: ease_first}
learner:
  kind: ppo
  learning_rate: 0.001
steps_per_iteration: 16000
"""


def read(content, *overrides):
    Path("config.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config("config.yaml", overrides).data()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("0.001", "1e-3").replace("16000", "1.6e4"),
        CLEAN.replace("16000", "16_000").replace("0.001", '"0.001"'),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("spdr", "SPDR").replace("ppo", "Ppo").replace("ease_first", "Ease-First"),
        json.dumps(parse_yaml(CLEAN, "").data, indent="\t"),
        "---\n# masse à vide\n" + CLEAN + "evaluation:\n...\n",
        CLEAN.replace("env:\n  id:", "env:").replace("  kind: ppo", "  <<: {kind: ppo}"),
    ],
)
def test_files_as_people_save_them(content):
    assert read(content) == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "steps_per_iteration: 3\n", r'line 10: found duplicate key "steps_per_iteration"'),
        (CLEAN.replace("  kind: ppo", "\tkind: ppo"), "line 7: found a tab"),
        (CLEAN.replace("learning_rate", "learnig_rate"), r"line 8: learner.learnig_rate: unknown key.*'learning_rate'"),
        (CLEAN.replace("range", "rnage"), r"line 4: parameters.m.rnage: unknown key.*'range'"),
        (CLEAN.replace("ppo", "pop"), r"line 7: learner.kind: Unknown kind 'pop'.*ppo"),
        (CLEAN.replace("0.001", "-1"), r"line 8: learner.learning_rate: should be greater than 0, got -1"),
        (CLEAN.replace("0.001", ".nan"), "line 8.*finite"),
        (CLEAN.replace("16000", ""), "line 9: steps_per_iteration: should be a valid integer"),
        (CLEAN.replace("16000", "true"), "line 9.*true or false"),
        (CLEAN.replace("-300", "high"), r"line 5: curriculum.performance_bound: "),
        (CLEAN.replace("0.5, 2.0", "2, 0.5"), "line 4.*lower end 2"),
        (CLEAN.replace("0.5, 2.0]", "0, 2], space: log"), "log space cannot reach 0"),
        (CLEAN.replace("0.5, 2.0]}", "0.5, 2.0]"), "line 4"),
        (CLEAN.replace("Pendulum-v1", "!!python/object/apply:os.getcwd []"), "line 2: YAML tags"),
        ("", "must hold sections"),
        (b"\x89PNG\xff\x00", "not readable text"),
        ("#" * 600_000, "limit of 512 KiB"),
        ("a: " + "[" * 5000, "limit of 20 levels"),
        ("a: &a [*a]", "contains itself"),
        ("a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)), "40,000 values"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_files_get_the_line_and_the_cure(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_json_escapes_of_emoji_are_read():
    assert read(json.dumps(parse_yaml(CLEAN, "").data | {"name": "🤖 arm"}))["name"] == "🤖 arm"


def test_two_different_seeds_are_refused():
    assert load_config("pendulum", ["seed=1"], seed=1).seed == 1
    with pytest.raises(InputError, match="given twice"):
        load_config("pendulum", ["seed=2"], seed=1)


def test_overrides():
    data = read(CLEAN, "learner.learning_rate=3e-4", "max_steps=1.6e5", "parameters.m.range=[1, 2]", "env.kwargs.g=9")
    assert (data["learner"]["learning_rate"], data["max_steps"]) == (3e-4, 160_000)
    assert (data["parameters"]["m"]["range"], data["env"]["kwargs"]) == ([1, 2], {"g": 9})
    dotted = read(CLEAN.replace("  m:", "  body.torso.mass:"), "parameters.body.torso.mass.space=log")
    assert dotted["parameters"]["body.torso.mass"]["space"] == "log"
    for override, message in [("seed", "key=value"), ("sede=1", "--set: sede.*'seed'"), ("env.id.x=1", "a value")]:
        with pytest.raises(InputError, match=message):
            read(CLEAN, override)


def test_switching_kind_drops_the_files_other_settings_but_not_typos():
    assert load_config("point-mass", ["curriculum.kind=Uniform"]).data()["curriculum"] == {
        "kind": "uniform",
        "discount": 0.95,
    }
    with pytest.raises(InputError, match="kl_step: unknown key"):
        load_config("point-mass", ["curriculum.kind=uniform", "curriculum.kl_step=1"])


@pytest.mark.parametrize("name", presets.names())
def test_presets_survive_being_written_out(name):
    data = load_config(name).data()
    assert read(dump_yaml(data)) == data


def test_an_unknown_preset_gets_a_suggestion():
    with pytest.raises(InputError, match="'point-mass'"):
        load_config("pointmass")


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8)
VALUES = st.recursive(SCALARS, lambda x: st.lists(x, max_size=3) | st.dictionaries(st.text("ab", min_size=1), x))
SEEDED = settings(derandomize=True, deadline=None, max_examples=200, database=None)


@SEEDED
@given(VALUES)
def test_any_value_survives_being_written_and_read(value):
    assert parse_yaml(dump_yaml({"key": value}).encode(), "").data == {"key": value}


@pytest.mark.slow
@SEEDED
@given(st.sampled_from([*flatten_keys(load_config("pendulum").data()), "env", "learner", "parameters"]), VALUES)
def test_any_value_anywhere_loads_or_is_refused_clearly(key, value):
    try:
        loaded = load_config("pendulum", {key: value})
    except InputError as error:
        assert key.partition(".")[0] in str(error)
    else:
        assert load_config(loaded.data()).data() == loaded.data()


@SEEDED
@given(st.integers(0, len(CLEAN)), st.integers(0, 3), st.text(":-?&*!|>'\"%@`{}[],#\t\n x1.", max_size=4))
def test_any_slip_of_the_hand_parses_or_is_refused_clearly(at, removed, typed):
    text = CLEAN[:at] + typed + CLEAN[at + removed :]
    try:
        data = parse_yaml(text, "file").data
    except InputError as error:
        assert re.match(r"file(, line \d+: | is not valid YAML: ).", str(error))
    else:  # as the library reads it with none of our limits and conversions
        assert data == YAML(typ="safe", pure=True).load(text)


def test_a_section_set_by_its_kind_alone_takes_further_settings():
    curriculum = load_config("pendulum", ["curriculum=adr", "curriculum.step=0.125"]).curriculum
    assert (curriculum.kind, curriculum.step) == ("adr", 0.125)


def test_an_optimisers_name_matches_in_any_case():
    assert load_config("cartpole-reinforce", ["learner.optimiser=RMSprop"]).learner.optimiser == "rmsprop"


def test_defaults_that_were_written_out_do_not_pass_to_another_kind():
    written, change = load_config("pendulum").data(), {"curriculum.kind": "doraemon"}
    assert load_config(written, change).data() == load_config("pendulum", change).data()
    del written["curriculum"]["target_share"]  # as the release wrote it
    assert load_config(written, change).data() == load_config("pendulum", change).data()


UNTUNED = {"env": "CartPole-v1", "parameters": {"length": {"range": [0.3, 0.7]}}, "max_steps": 30_000}


@pytest.mark.parametrize(("section", "kind"), [({"discount": 0.9}, "auto"), ({"discount": 0.9, "kl_step": 1}, "spdr")])
def test_only_spdrs_own_settings_imply_it(section, kind):
    assert load_config(UNTUNED | {"curriculum": section}).curriculum.kind == kind


@pytest.mark.parametrize(("learner", "steps"), [("ppo", 2048), ({"rollout_steps": 8192}, 8192), ("dqn", 16_000)])
def test_a_small_budget_leaves_the_learner_the_iterations_that_it_needs(learner, steps):
    assert load_config(UNTUNED | {"learner": learner}).steps_per_iteration == steps
