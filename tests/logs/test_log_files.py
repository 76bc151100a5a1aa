"""Logs as people save them give the clean file's numbers, and bad ones a message with the file and row."""

import json
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rigs import config, fitted, save, swing

from rlcore import InputError
from rlcore.config.logs import LogsConfig
from rlcore.fitting.logs import columns, files
from rlcore.fitting.logs.log import read_log

SECTION = LogsConfig(state=["angle", "speed"], actions=["torque"])
CLEAN = "time,angle,speed,torque\n0,0.5,-1.25,2\n0.125,1.125,0.5,-3\n0.25,1.5,1e-3,0\n"
TABLE = np.array([[0, 0.5, -1.25, 2], [0.125, 1.125, 0.5, -3], [0.25, 1.5, 1e-3, 0]])
FRAME = pd.DataFrame(TABLE, columns=["time", "angle", "speed", "torque"])


def numbers(path, section=SECTION):
    log = read_log(Path(path), section, 0.125)
    return np.column_stack([log.time, log.states, log.actions])


def stamped(*times):
    return FRAME.assign(time=times).to_csv(index=False)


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
        FRAME.assign(angle=np.degrees(FRAME.angle)).rename(columns={"angle": "angle (°)"}).to_csv().encode("cp1252"),
        CLEAN.encode("utf-16-le"),
        FRAME.assign(note="\x1b[32mok\x1b[0m").to_csv(),
        CLEAN + "0.",
        CLEAN + "0.375,-" + "\0" * 100,
        CLEAN + "\0" * 100,
        stamped(*(1_741_082_400 * 10**9 + 125_000_000 * np.arange(3))),
        stamped("2025/03/04 23:59:59.875", "2025/03/05 00:00:00", "2025/03/05 00:00:00.125"),
        stamped("12.03.2025 23:59:59.875", "13.03.2025 00:00:00", "13.03.2025 00:00:00.125"),
        stamped("3/4/2025 12:59:59.875 PM", "3/4/2025 1:00:00 PM", "3/4/2025 1:00:00.125 PM"),
        stamped("2025-03-04 23:59:59,875", "2025-03-05 00:00:00,000", "2025-03-05 00:00:00,125"),
        stamped("2025-03-30T01:59:59.875+01:00", "2025-03-30T03:00+02:00", "2025-03-30T03:00:00.125+02:00"),
        stamped("10:00:00", "10:00:00.125", "10:00:00.25").replace("time", "time (ms)"),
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
        ("", "log.csv is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\xff", "Cannot read log.csv as CSV text"),
        (CLEAN.replace("angle", "angle (ticks)"), "'angle' in 'ticks', which only you can convert. In logs.units"),
        (CLEAN.replace("torque", "torque (cal)"), "'torque' in 'cal', which only you can convert"),
        (CLEAN.replace(",", ";").replace(".5", ",5"), "row 3, column 'angle': the point in 1.125 could mark"),
        (stamped("01/02/2024 23:59:59", "02/02/2024 00:00:00", "02/02/2024 00:00:01"), "the day or the month"),
        (stamped("10:00:00", "10:00:01", "Total"), "row 4, column 'time': 'Total' is neither seconds nor a time"),
        (stamped(45740.5, 45740.500001, 45740.500002), "a spreadsheet's dates, which count days"),
        (stamped(0, 125, 250), "whole numbers rise by 125 .* logs.units"),
        (stamped(*(1_700_000_000_000 + 125_000 * np.arange(3))), "may not be seconds"),  # 20 days of uptime in us
        (stamped(0, 0.125, 0), "runs backward.* logs.episode"),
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
    monkeypatch.setattr(columns, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="limit"):
        numbers("large.npz")


def test_an_archive_that_cannot_be_decompressed_is_refused():
    np.savez_compressed("a.npz", **FRAME)
    content = bytearray(Path("a.npz").read_bytes())
    name_length, extra_length = struct.unpack_from("<HH", content, 26)
    content[30 + name_length + extra_length] = 0xFF  # the first member now begins with a block of no valid type
    Path("a.npz").write_bytes(content)
    with pytest.raises(InputError, match=r"Cannot read a\.npz as NPZ .*decompressing"):
        numbers("a.npz")


def read_json(path, section):
    arrays = json.loads(path.read_text())
    return columns.columns_of_arrays(path, list(arrays), lambda title: np.array(arrays[title]), section)


def test_a_new_format_takes_one_function_and_one_line_of_the_table(monkeypatch):
    monkeypatch.setitem(files.READERS, ".own", files.Reader("JSON", f"{__name__}:read_json"))
    in_degrees = FRAME.assign(angle=np.degrees(FRAME.angle)).rename(columns={"angle": "angle (deg)"})
    Path("logs").mkdir()
    Path("logs/a.own").write_text(json.dumps(in_degrees.to_dict("list")))
    (found,) = files.log_files(["logs"])
    assert numbers(found) == pytest.approx(TABLE)
    found.write_text("{")
    with pytest.raises(InputError, match=r"Cannot read logs/a\.own as JSON"):
        numbers(found)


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
        (config(horizon=1), [log], "A fit needs 6 segments"),
        (config(horizon=3), [log], "log1.csv has no stretch of 3 s"),
        (config(dt=0.002), [log], "one step of the environment takes 0.01 s"),
        (config(units={"position": "furlong"}), [log], "the unit of 'position'"),
        (config(), [log, save("copy.csv", log)], "copy.csv is a copy of log1.csv"),
    ):
        with pytest.raises(InputError, match=message):
            fitted(settings, *logs)


@pytest.mark.parametrize(
    ("title", "factor"),
    [
        *((f"x{unit}", np.pi / 180) for unit in (" (Deg)", "_deg", "Deg", " [º]", "/deg", "°", "_deg_per_s", "_dps")),
        *((f"x {unit}", np.pi / 180) for unit in ("(deg/sec)", "(deg·s⁻¹)", "\uff08°\uff09", "(degrees per second)")),
        *((f"x{unit}", 1e-3) for unit in (" (mm)", "_mm_s", " [mrad]", "_mNm", " (mN·m)", " (N-mm)", "_mA")),
        ("x (rev/min)", np.pi / 30),
        ("x (kgf cm)", 0.0980665),
        ("x (oz-in)", 0.00706155),
        *((f"x{label}", 1) for label in (" (N m)", " (°C)", " (left)", "_min", "_in", "_ft", "_m_rad", "_raw", "[3]")),
    ],
)
def test_a_unit_in_a_title_is_converted_and_a_label_is_not(title, factor):
    content = f"time,{title}\n0,2\n0.125,4\n"
    for section in (LogsConfig(state=title), LogsConfig(state="time", time=None, actions=title)):
        assert read(content, section)[:, -1] == pytest.approx([2 * factor, 4 * factor])
    assert read(content, LogsConfig(state=title, units={title: 1}))[:, 1].tolist() == [2, 4]


def test_an_ending_that_may_be_a_unit_or_a_word_is_refused():
    with pytest.raises(InputError, match="'x_cm' in 'cm', which only you can convert"):
        read("time,x_cm\n0,2\n", LogsConfig(state="x_cm"))


@pytest.mark.parametrize(("unit", "step"), [("ms", 20), ("us", 20_000)])
def test_unix_time_is_read_where_no_other_unit_is_possible(unit, step):
    assert read(stamped(*(1_741_082_400 * 50 + np.arange(3)) * step))[:, 0] == pytest.approx([0, 0.02, 0.04])
    assert f"Unix time in {unit}" in read_log(Path("log.csv"), SECTION, 0.125).notes[0]


def test_episodes_are_gathered_and_laid_end_to_end():
    content = "time,x,trial\n5,1,b\n0,3,a\n5.5,2,b\n0.5,4,a\n"
    assert read(content, LogsConfig(state="x", episode="trial")).tolist() == [[0, 1], [0.5, 2], [1, 3], [1.5, 4]]


def test_an_action_that_is_logged_on_change_holds_until_its_episode_ends():
    content = "time,x,u,episode_index\n0,0,1,0\n1,0,,0\n2,0,2,0\n0,0,,1\n1,0,3,1\n2,0,,1\n"
    held = read(content, LogsConfig(state="x", actions="u", actions_on_change=True))[:, 2]
    np.testing.assert_array_equal(held, [1, 1, 2, np.nan, 3, 3])


def test_lists_in_parquet_may_be_null_or_empty_but_not_ragged():
    section, lists = LogsConfig(state="q", time=None), [None, [1.0, 2.0], [], [None, 3.0]]
    pd.DataFrame({"q": lists}).to_parquet("a.parquet")
    expected = [[np.nan] * 2, [1, 2], [np.nan] * 2, [np.nan, 3]]
    np.testing.assert_array_equal(numbers("a.parquet", section)[:, 1:], expected)
    pd.DataFrame({"q": [*lists, [4.0]]}).to_parquet("a.parquet")
    with pytest.raises(InputError, match="row 5, column 'q': its list has 1 entries, not 2"):
        numbers("a.parquet", section)
