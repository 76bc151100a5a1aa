"""`rlcore view`, and a Robot's `human` render mode."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, cli, launch
from robots import Any

from rlcore import InputError
from rlcore.jobs.viewing import ENTER, Joystick

EXAMPLE = ROOT / "examples" / "quadruped"
NO_DISPLAY = {name: x for name, x in os.environ.items() if "DISPLAY" not in name}
SPY = """
from quadruped_task import Task as Walker

class Task(Walker):
    def reward(self, actions):
        if (now := self.command.value[0].tolist()) != getattr(self, "told", None) and hasattr(self, "steered"):
            self.told = now
            print("command", (self.command.value[0] / self.command.limits + 0).tolist(), flush=True)
        return super().reward(actions)

    def steer(self, stick):
        self.steered = True
        super().steer(stick)
"""


def test_keys_move_the_stick_by_notches_within_its_ends():
    said = []
    joystick = Joystick(said.append)
    for key in [265] * 6 + [262, 268, ord("W")]:
        joystick.press(key)
    assert (joystick.stick.tolist(), said[-1]) == ([1, 0.25, -0.25], "Forward +100%, left +25%, turn left -25%")
    joystick.press(ENTER)
    assert not joystick.stick.any()


def test_an_environment_without_a_model_is_refused():
    result = cli("view", "pendulum")
    assert (result.exit_code, "--video" in result.output) == (2, True)


def test_an_unknown_render_mode_is_refused():
    with pytest.raises(InputError, match="`human` or `rgb_array`"):
        Any.as_env("ansi", xml=str(EXAMPLE / "quadruped.xml"))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_without_a_display_it_names_the_video():
    command = [sys.executable, "-m", "rlcore_flows", "view", EXAMPLE / "quadruped.yaml"]
    done = subprocess.run(command, env=NO_DISPLAY, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, "no display" in done.stderr, "--video" in done.stderr) == (2, True, True)


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool")
def test_keys_in_the_window_command_the_robot_and_close_it():
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    Path("spy.py").write_text(SPY)
    server = ["Xvfb", "-displayfd", "1", "-screen", "0", "640x480x24", "-nolisten", "tcp"]
    with subprocess.Popen(server, stdout=subprocess.PIPE, text=True) as screen:
        display = {"DISPLAY": f":{screen.stdout.readline().strip()}", "PYTHONUNBUFFERED": "1"}
        viewer = launch("view", "quadruped.yaml", "--set", "env.id=spy:Task", env=display)
        commands = (line.strip() for line in viewer.stdout if line.startswith("command"))
        try:
            assert next(commands) == "command [0.0, 0.0, 0.0]"
            keys = ["xdotool", "mousemove", "320", "240", "click", "1", "sleep", "1", "key", "Up"]
            subprocess.run(keys, env=os.environ | display, check=True)
            assert next(commands) == "command [0.25, 0.0, 0.0]"
            subprocess.run(["xdotool", "key", "Right"], env=os.environ | display, check=True)
            assert next(commands) == "command [0.25, 0.0, -0.25]"
            subprocess.run(["xdotool", "key", "ctrl+q"], env=os.environ | display, check=True)
            assert viewer.wait(60) == 0
        finally:
            viewer.kill()
            screen.terminate()
