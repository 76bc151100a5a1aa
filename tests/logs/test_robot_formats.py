"""The formats that robots write: bags, MCAP, ULog, LeRobot and JSON."""

import json
import sqlite3
from pathlib import Path

import benches
import numpy as np
import pytest
from helpers import cli
from log_formats import write_all, write_bag, write_json_mcap, write_lerobot
from mcap.writer import Writer
from rigs import fitted, values

import rlcore
from rlcore import InputError
from rlcore.config.logs import LogsConfig
from rlcore.fitting.logs import bag_reader
from rlcore.fitting.logs.files import log_files
from rlcore.fitting.logs.log import read_log

TIME = 0.01 * np.arange(200)
ROWS = np.column_stack([np.sin(TIME), np.cos(TIME)])
SECTION = LogsConfig(state=("/states/left/position", "/states/right/position"), actions=("/commands/left/position",))


def config_for(log):
    result = cli("init", "bench.xml", "--logs", log, "--out", (name := f"{log.name}.yaml"))
    assert (result.exit_code, "FILL IN" in Path(name).read_text()) == (0, False), result.output
    return rlcore.load_config(name)


def test_init_maps_every_format_to_the_same_log():
    time, positions = benches.played(targets := benches.waves(1))
    for path in write_all(time, positions, targets, benches.NAMES):
        log = read_log(path, config_for(path).logs, 0.005)
        assert np.c_[log.time, log.states, log.actions] == pytest.approx(np.c_[time, positions, targets], abs=1e-9), (
            path
        )


@pytest.mark.slow
def test_every_format_gives_the_same_fit():
    time, positions = benches.played(targets := benches.waves(4))
    fits = [
        values(fitted(benches.config(**config_for(path).logs.model_dump(exclude={"optional"})), path))
        for path in write_all(time, positions, targets, benches.NAMES)
    ]
    assert fits == [pytest.approx(fits[0], rel=1e-3)] * 11


def test_topics_keep_their_own_rates_and_one_on_another_clock_goes_by_its_arrival():
    topics = {"/states": (TIME, ROWS), "/commands": (TIME[::4] + 0.005, ROWS[::4])}
    log = read_log(write_bag(Path("a.bag"), topics, benches.NAMES), SECTION, 0.01)
    assert log.time[~np.isnan(log.actions[:, 0])] == pytest.approx(TIME[::4] + 0.005)
    assert log.states[~np.isnan(log.states[:, 0])] == pytest.approx(ROWS)
    with Path("b.mcap").open("wb") as file:
        (writer := Writer(file)).start()
        for topic, boot in (("/states", 0), ("/commands", 500)):
            channel = writer.register_channel(topic, "json", 0)
            for step, row in enumerate(ROWS.tolist(), 1):
                content = json.dumps({"name": benches.NAMES, "position": row}).encode()
                writer.add_message(channel, step * 10**7, content, step * 10**7 + boot * 10**9)
        writer.finish()
    log = read_log(Path("b.mcap"), SECTION, 0.01)
    assert log.time[-1] == pytest.approx(1.99) and "/commands is not stamped by the clock" in log.notes[0]


def test_a_long_bag_is_read_in_evenly_spread_stretches(monkeypatch):
    monkeypatch.setattr(bag_reader, "STRETCH_SECONDS", 0.25)
    monkeypatch.setattr(bag_reader, "MOST_NUMBERS", 500)
    path = write_bag(Path("a.bag"), dict.fromkeys(["/states", "/commands"], (TIME, ROWS)), benches.NAMES)
    log = read_log(path, SECTION, 0.01)
    measured = ~np.isnan(log.states[:, 0])
    assert 45 < measured.sum() < 55 and log.time[-1] == pytest.approx(1.24, abs=0.02)
    assert log.states[measured, 0] == pytest.approx(np.sin(log.time[measured]))


def test_an_mcap_file_whose_recorder_lost_power_gives_what_it_has():
    path = write_json_mcap(Path("a.mcap"), dict.fromkeys(["/commands", "/states"], (TIME, ROWS)), benches.NAMES)
    path.write_bytes(path.read_bytes()[: int(0.7 * path.stat().st_size)])
    states = read_log(path, SECTION, 0.01).states
    assert states[:40] == pytest.approx(ROWS[:40]) and np.isnan(states[-1]).all()


def test_an_old_ros_2_bag_without_definitions_has_the_standard_types():
    path = write_bag(Path("old"), dict.fromkeys(["/states", "/commands"], (TIME, ROWS)), benches.NAMES)
    with sqlite3.connect(path / "old.db3") as database:
        database.execute("UPDATE schema SET schema_version = 3")
    assert read_log(path, SECTION, 0.01).states == pytest.approx(ROWS)


def test_a_types_name_is_never_run():
    with Path("a.mcap").open("wb") as file:
        (writer := Writer(file)).start()
        schema = writer.register_schema("a/msg/B:\n    open('made', 'w')\nclass C", "ros2msg", b"float64 x")
        writer.add_message(writer.register_channel("/t", "cdr", schema), 1, bytes(12), 1)
        writer.finish()
    with pytest.raises(InputError, match="name of its type is not valid"):
        read_log(Path("a.mcap"), LogsConfig(state=("/t/x",)), 0.01)
    assert not Path("made").exists()


def test_a_missing_signal_and_a_coarse_clock_are_named():
    path = write_bag(Path("a.bag"), {"/states": (TIME.round(1), ROWS), "/commands": (TIME, ROWS)}, benches.NAMES)
    with pytest.raises(InputError, match="Did you mean '/states/left/position'"):
        read_log(path, LogsConfig(state=("/state/left/position",)), 0.01)
    with pytest.raises(InputError, match="have the same stamp as another value"):
        read_log(path, SECTION, 0.01)


def test_a_dataset_is_one_log_with_episodes_and_json_beside_other_logs_is_none():
    Path("logs").mkdir()
    dataset = write_lerobot(Path("logs/set"), TIME, ROWS, ROWS, benches.NAMES, episodes=2)
    Path("logs/about.json").write_text("{}")
    assert log_files(["logs"]) == log_files([dataset]) == [dataset]
    log = read_log(dataset, LogsConfig(state=("observation.state",), actions=("action/right.pos",)), 0.01)
    assert (log.episode[[0, -1]].tolist(), log.actions[:, 0].tolist()) == ([0, 1], ROWS[:, 1].tolist())


@pytest.mark.parametrize(
    "content",
    [
        [{"time": 0, "q": [1, 2], "kp": 5, "on": True}, {"time": 1, "q": [3, None], "kp": 5, "on": False}],
        {"kp": 5, "time": [0, 1], "q": [[1, 2], [3, None]], "on": [True, False]},
    ],
)
def test_json_may_hold_rows_or_columns_and_values_of_its_own(content):
    Path("a.json").write_text(json.dumps(content), "utf-16")
    log = read_log(Path("a.json"), LogsConfig(state=("q",), values={"gain": "kp"}, enabled="on"), 1)
    np.testing.assert_equal([log.states, log.values.T, log.powered], [[[1, 2], [3, np.nan]], [[5, 5]], [True, False]])
