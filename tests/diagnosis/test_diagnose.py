"""`rlcore diagnose`, on logs of a controller with a planted fault."""

import json
from contextlib import chdir
from pathlib import Path

import mlflow
import mujoco
import numpy as np
import pytest
from helpers import cli, train
from mcap.writer import Writer
from walkers import BRIEF_RUN, QUADRUPED, benchmark

from rlcore.diagnosis.findings import diagnose
from rlcore.diagnosis.latency import estimate_latency
from rlcore.diagnosis.trace import Trace, read_trace, signal_names
from rlcore.errors import InputError
from rlcore.jobs.diagnosis import replayer_of
from rlcore.jobs.export import export_run
from rlcore.tracking.store import tracking_uri

miswiring = benchmark("miswiring")
MODEL = mujoco.MjModel.from_xml_path(str(QUADRUPED))
HOME = MODEL.key_qpos[0, 7:]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("walker")):
        train({"observation.history": 2, "parameters": {"action_delay": {"range": [0, 1]}}}, **BRIEF_RUN)
        export_run("run", "robot")
    return folder / "run"


@pytest.fixture(scope="module")
def replayer(run):
    return replayer_of(run / "robot.onnx")


def log_with(run, kind=None, side=0, changes=None):
    rng = np.random.default_rng(0)
    controller = miswiring.Controller(run / "robot.onnx", HOME, kind, rng)
    controller.changes |= changes or {}
    miswiring.write_log(Path("log.csv"), MODEL, controller, side, rng)
    return Path("log.csv")


def faults_in(log, replayer):
    return diagnose(replayer, read_trace(log, replayer.wiring)).faults


@pytest.mark.parametrize("kind", miswiring.KINDS)
def test_each_kind_of_fault_is_named(run, replayer, kind):
    assert [fault.kind for fault in faults_in(log_with(run, kind), replayer)] == [kind]


def test_the_sentences_name_the_signals_of_two_faults_at_once(run, replayer):
    changes = {"gyro": lambda x: x * [1, -1, 1], "joint_velocity": lambda x: x / 2}
    assert {fault.sentence for fault in faults_in(log_with(run, changes=changes), replayer)} == {
        "The sign of y is flipped in gyro.",
        "The scale of joint_velocity is wrong: the policy gets 0.5 times what it should.",
    }


def test_a_fault_that_is_in_the_logged_inputs_too_shows_in_the_motion(run, replayer):
    (fault,) = faults_in(log_with(run, side=1, changes={"joint_velocity": np.degrees}), replayer)
    assert (fault.kind, "joint_velocity" in fault.sentence) == ("degrees", True)


def test_a_log_that_begins_late_has_gaps_and_names_its_joints_is_sound(run, replayer):
    header, *rows = log_with(run).read_text().splitlines()
    titles = ["time", *(f"{x.name}.{entry}" for x in replayer.wiring.inputs for entry in x.entries)]
    titles += [f"joint_target[{name}]" for name in replayer.wiring.of_actions("joint")]
    order = {x: i for i, x in enumerate(dict.fromkeys(t.rpartition("_")[0] for t in header.split(",")))}
    titles[1:] = sorted(titles[1:], key=lambda title: order[title.replace("[", ".").partition(".")[0]])
    lines = [",".join(titles), *rows[37:120], *rows[131:]]
    Path("named.csv").write_text("\n".join(",".join(line.split(",")[::-1]) for line in lines))
    found = diagnose(replayer, read_trace(Path("named.csv"), replayer.wiring))
    assert (found.faults, found.replay.difference < 1e-3) == ([], True)


def test_a_bag_has_the_signals_as_fields_of_one_topic(run, replayer):
    trace = read_trace(log_with(run), replayer.wiring)
    with Path("log.mcap").open("wb") as file:
        (writer := Writer(file)).start()
        channel = writer.register_channel("/policy/step", "json", 0)
        for seconds, row in zip(trace.time, trace.signals, strict=True):
            fields = {name: row[columns].tolist() for name, (columns, _) in signal_names(replayer.wiring).items()}
            writer.add_message(channel, moment := round(1e9 * (1 + seconds)), json.dumps(fields).encode(), moment)
        writer.finish()
    assert read_trace(Path("log.mcap"), replayer.wiring).signals == pytest.approx(trace.signals)


def test_an_input_that_leaves_its_range_is_reported_with_its_time(run, replayer):
    trace = read_trace(log_with(run), replayer.wiring)
    trace.signals[200:210, replayer.wiring.input("command").start] = 9
    (outside,) = [x for x in diagnose(replayer, trace).excursions if x.input == "command"]
    assert (outside.entry, outside.logged[1]) == ("forward", 9)
    assert (outside.first_seconds, outside.last_seconds) == pytest.approx((4, 4.18), abs=0.01)


@pytest.mark.parametrize("late", [0, 3, 7])
def test_the_latency_of_a_hanging_robots_servos_is_measured(replayer, late):
    spec, wiring, rng = mujoco.MjSpec.from_file(str(QUADRUPED)), replayer.wiring, np.random.default_rng(0)
    spec.option.gravity, spec.option.disableflags = [0, 0, 0], mujoco.mjtDisableBit.mjDSBL_CONTACT
    data = mujoco.MjData(model := spec.compile())
    mujoco.mj_resetDataKeyframe(model, data, 0)
    signals, queue = np.zeros((300, wiring.width + 12)), [HOME] * late
    for row in signals:
        row[wiring.input("joint_position").columns] = data.qpos[7:]
        row[wiring.input("joint_velocity").columns] = data.qvel[6:] + rng.normal(0, 0.1, 12)
        row[-12:] = HOME + rng.normal(0, 0.05, 12)
        queue += [row[-12:]] * 4
        for _ in range(4):
            data.ctrl[:] = queue.pop(0)
            mujoco.mj_step(model, data)
    latency = estimate_latency(wiring, Trace.of(0.02 * np.arange(300), signals), 0.02)
    assert latency.seconds == pytest.approx(0.005 * late, abs=0.005)


@pytest.mark.slow
def test_the_command_writes_a_page_tracks_it_and_exits_by_its_finding(run):
    result = cli("diagnose", run, log_with(run), "--out", "sound")
    assert (result.exit_code, "No wiring fault was found" in result.output) == (0, True), result.output
    assert json.loads(Path("sound/diagnosis.json").read_text())["sound"]
    result = cli("diagnose", run / "robot.onnx", log_with(run, "mirrored joints"), "--out", "mirrored")
    assert result.exit_code == 1, result.output
    assert "left and the right joints have changed places" in Path("mirrored/report.html").read_text()
    assert list(Path("mirrored/plots").glob("*.png"))
    client = mlflow.MlflowClient(tracking_uri())
    newest = client.search_runs([client.get_experiment_by_name("diagnoses").experiment_id])[0]
    assert (newest.data.tags["rlcore.fault"], newest.data.metrics["faults"]) == ("mirrored joints", 1)


def test_unitrees_files_are_replayed_as_the_controller_is(run):
    export_run(run, "unitree", Path("unitree"))
    assert faults_in(log_with(run), replayer_of(Path("unitree"))) == []


def test_a_log_without_a_signal_and_a_file_without_a_wiring_are_refused(run, replayer):
    log = log_with(run)
    log.write_text(log.read_text().replace("gravity_2", "other"))
    with pytest.raises(InputError, match="Name their columns gravity_x to gravity_z"):
        read_trace(log, replayer.wiring)
    train(out="slider")
    export_run("slider", "onnx")
    with pytest.raises(InputError, match="holds no wiring"):
        replayer_of(Path("slider/policy.onnx"))
