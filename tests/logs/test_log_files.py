"""Logs as people save them give the clean file's numbers, and bad ones a message with the file and row."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rigs import config, fitted, save, swing

from rlcore import InputError
from rlcore.logs import files
from rlcore.logs.config import LogsConfig
from rlcore.logs.log import read_log

SECTION = LogsConfig(state=["angle", "speed"], actions=["torque"])
CLEAN = "time,angle,speed,torque\n0,0.5,-1.25,2\n0.125,1.125,0.5,-3\n0.25,1.5,1e-3,0\n"
TABLE = np.array([[0, 0.5, -1.25, 2], [0.125, 1.125, 0.5, -3], [0.25, 1.5, 1e-3, 0]])
FRAME = pd.DataFrame(TABLE, columns=["time", "angle", "speed", "torque"])


def numbers(path, section=SECTION):
    log = read_log(Path(path), section, 0.125)
    return np.column_stack([log.time, log.states, log.actions])


def read(content, section=SECTION):
    Path("log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return numbers("log.csv", section)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        "# " + CLEAN.replace(",", "  "),
        "Rig 3, Monday\n\n" + CLEAN.replace(",", " , ").replace("\n0.25", "\n\n# paused\n0.25") + ",,,\n",
        CLEAN.replace("time,angle", "Time (s),ANGLE [rad]")
        .replace("-", "\N{MINUS SIGN}")
        .replace("e\N{MINUS SIGN}", "e-"),
        CLEAN.replace("torque\n", "torque\ns,rad,rad/s,N m\n"),
        FRAME.assign(note="a, b").to_csv(),
        FRAME.assign(time=FRAME.time * 1000).rename(columns={"time": "time [ms]"}).to_csv(),
        FRAME.assign(angle=np.degrees(FRAME.angle)).rename(columns={"angle": "angle (°)"}).to_csv(),
        FRAME.assign(time=pd.Timestamp("2024-05-31 23:59:59.9") + pd.to_timedelta(FRAME.time, "s")).to_csv(),
        FRAME.assign(time=["14:30:59.875", "14:31:00", "14:31:00.125"]).to_csv(),
    ],
)
def test_csv_as_people_save_it(content):
    assert read(content) == pytest.approx(TABLE, abs=1e-6)


def test_parquet_and_npz_also_with_timestamps_and_whole_arrays():
    FRAME.assign(time=pd.Timestamp("2024-05-31", tz="UTC") + pd.to_timedelta(FRAME.time, "s")).to_parquet("a.parquet")
    FRAME.assign(state=list(TABLE[:, 1:3])).to_parquet("b.parquet")
    np.savez("a.npz", **FRAME, state=TABLE[:, 1:3])
    whole = LogsConfig(state="state", actions="torque")
    for path, section in (("a.parquet", SECTION), ("b.parquet", whole), ("a.npz", SECTION), ("a.npz", whole)):
        assert numbers(path, section) == pytest.approx(TABLE)
    assert read_log(Path("a.npz"), whole, 1).state_names == ["state[0]", "state[1]"]


def test_without_a_time_column_rows_are_one_step_apart():
    assert read(FRAME.drop(columns="time").to_csv(), SECTION.model_copy(update={"time": None})) == pytest.approx(TABLE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("speed", "sped"), "log.csv has no column 'speed' in its header row. Did you mean 'sped'"),
        (CLEAN.replace("\n0.25", "\n0.1"), "log.csv, row 4: time runs backward, from 0.125 to 0.1"),
        (CLEAN.replace("\n0.25", "\n"), "log.csv, row 4, column 'time': it is empty"),
        (CLEAN.replace("1.125", "oops"), "log.csv, row 3, column 'angle': 'oops' is not a finite number"),
        (CLEAN.replace("1.125", "inf"), "log.csv, row 3, column 'angle': it is infinite"),
        (CLEAN.replace("1.125", '"1,125"'), "row 3, column 'angle': the comma in 1,125 could mark thousands"),
        (CLEAN.replace("1.125", "1,125"), "log.csv, row 3: it has 5 cells, but the header 4"),
        (CLEAN.replace("torque", "torque,angle"), "has the column 'angle' twice"),
        (CLEAN.partition("\n")[0], "log.csv has no numbers in the column 'time'"),
        ("", "log.csv has no column 'time'"),
        (b"time,\xff\xfe\x80", "Cannot read log.csv as CSV text in UTF-8"),
    ],
)
def test_bad_csv(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_bad_binary_files_and_pickles_are_refused(monkeypatch):
    np.savez("short.npz", **dict(FRAME) | {"torque": [1, 2]})
    np.savez("pickle.npz", **dict(FRAME) | {"torque": np.array([print] * 3)})
    Path("text.parquet").write_text(CLEAN)
    for path, message in {"short.npz": "2 in 'torque'", "pickle.npz": "pickle", "text.parquet": "as Parquet"}.items():
        with pytest.raises(InputError, match=message):
            numbers(path)
    np.savez_compressed("large.npz", time=np.zeros(100_000))
    monkeypatch.setattr(files, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="limit"):
        numbers("large.npz")


def test_logs_that_do_not_suit_the_simulator():
    log = swing(seconds=2)
    torque = np.where(np.arange(200) == 40, 5.5, log["torque"])
    for settings, logs, message in (
        (
            config(),
            [log | {"torque": torque}],
            r"log1.csv, row 42, column 'torque': the action 5.5 is outside .* -5 to 5",
        ),
        (config(state=["position", "velocity", None]), [log], "state only 2"),
        (config(actions=["torque", "velocity"], state="position"), [log], "an action has 1"),
        (config(horizon=1), [log], "A fit needs 6 pieces"),
        (config(horizon=3), [log], "log1.csv has no stretch of 3 s"),
        (config(dt=0.002), [log], "one step of the environment takes 0.01 s"),
        (config(units={"position": "furlong"}), [log], "the unit of 'position'"),
        (config(), [log, save("copy.csv", log)], "copy.csv is a copy of log1.csv"),
    ):
        with pytest.raises(InputError, match=message):
            fitted(settings, *logs)


def test_a_unit_in_the_header_is_converted_or_named():
    Path("log.csv").write_text(CLEAN.replace("time,angle", "time (min),angle (mm)"))
    log = read_log(Path("log.csv"), SECTION, 0.125)
    assert log.time.tolist() == [0, 7.5, 15]
    assert "'angle' in mm" in log.notes[-1]
