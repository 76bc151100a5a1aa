"""Simulators to fit, and logs of them from an integrator that shares nothing with the replay."""

import math
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from scipy.signal import lfilter

from rlcore import load_config
from rlcore.fitting.fit import fit_logs

GRAVITY = 9.81
TRUTH = {"inertia": 0.2, "moment": 0.39, "damping": 0.05}
RANGES = {"inertia": [0.05, 0.5], "moment": [0.1, 0.8], "damping": [0, 0.3]}
LOGS = {"state": ["position", "velocity"], "actions": ["torque"], "horizon": 0.25}


class Pendulum(gymnasium.Env):
    """Hangs at angle 0, and is paid for standing."""

    def __init__(self, dt=0.01, max_torque=5.0, wraps=False):
        self.inertia, self.moment, self.damping, self.friction, self.offset, self.colour = 0.15, 0.3, 0.1, 0.0, 0.0, 1.0
        self.dt, self.wraps = dt, wraps
        self.action_space, self.observation_space = Box(-max_torque, max_torque, (1,)), Box(-np.inf, np.inf, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 2) * [math.pi, 1]
        return self.observe(), {}

    def observe(self):
        return np.array([math.cos(self.state[0]), math.sin(self.state[0]), self.state[1]], np.float32)

    def acceleration(self, angle, speed, torque):
        losses = self.damping * speed + self.friction * math.atan(100 * speed) + self.offset
        return (torque - self.moment * GRAVITY * math.sin(angle) - losses) / self.inertia

    def step(self, action):
        (angle, speed), torque, dt = self.state.tolist(), float(action[0]), self.dt
        a = self.acceleration(angle, speed, torque)
        b = self.acceleration(angle + dt / 2 * speed, speed + dt / 2 * a, torque)
        c = self.acceleration(angle + dt / 2 * speed + dt * dt / 4 * a, speed + dt / 2 * b, torque)
        d = self.acceleration(angle + dt * speed + dt * dt / 2 * b, speed + dt * c, torque)
        angle, speed = angle + dt * speed + dt * dt / 6 * (a + b + c), speed + dt / 6 * (a + 2 * b + 2 * c + d)
        self.state = np.array([math.remainder(angle, math.tau) if self.wraps else angle, speed])
        return self.observe(), -math.cos(angle) - 0.01 * speed**2, False, False, {}


class Undamped(Pendulum):
    def __init__(self):
        super().__init__()
        self.damping = 0.0


class Assembled(Pendulum):
    def __init__(self):
        super().__init__()
        self.mass, self.arm, self.rotor = 0.5, 0.5, 0.05

    def step(self, action):
        self.inertia = self.mass * self.arm**2 + self.rotor
        return super().step(action)


def config(env="rigs:Pendulum", ranges=RANGES, **logs):
    parameters = {name: x if isinstance(x, dict) else {"range": x} for name, x in ranges.items()}
    return {"env": env, "parameters": parameters, "logs": LOGS | logs}


def swing(seed=0, *, seconds=6.0, rate=100, torque=1.5, start=1.0, delay=0.0, gain=1.0, jitter=0.0, **truth):
    """Columns of time, position, velocity and torque, without noise. The torque changes at every tenth row."""
    rng, (inertia, moment, damping) = np.random.default_rng(seed), (TRUTH | truth).values()
    rows = round(seconds * rate)
    time = (np.arange(rows) + jitter * rng.uniform(-1, 1, rows)) / rate
    torques = torque * rng.uniform(-1, 1, rows // 10 + 1).repeat(10)[:rows]
    moments, state, states = np.union1d(time, time + delay), complex(start, 0), {}

    def rate_of(x, applied):
        return complex(x.imag, (applied - moment * GRAVITY * math.sin(x.real) - damping * x.imag) / inertia)

    for begin, end in zip(moments, [*moments[1:], moments[-1]], strict=True):
        states[begin], h = (state.real, state.imag), (end - begin) / 10
        applied = gain * torques[max(np.searchsorted(time, (begin + end) / 2 - delay) - 1, 0)]
        for _ in range(10):
            state += h * rate_of(state + h / 2 * rate_of(state, applied), applied)
    position, velocity = np.array([states[now] for now in time]).T
    return {"time": time, "position": position, "velocity": velocity, "torque": torques}


def noisy(log, seed=0, position=0.003, velocity=0.03, memory=0.0):
    """`memory` is the noise's correlation from one row to the next."""
    white = np.random.default_rng([seed, 1]).standard_normal((2, len(log["time"]) + 200))
    noise = lfilter([math.sqrt(1 - memory**2)], [1, -memory], white)[:, 200:]
    return log | {"position": log["position"] + position * noise[0], "velocity": log["velocity"] + velocity * noise[1]}


def save(path, log):
    np.savetxt(path, np.column_stack(list(log.values())), delimiter=",", header=",".join(log), comments="")
    return path


XML = """
<mujoco>
  <option timestep="0.002" integrator="RK4"><flag contact="disable"/></option>
  <worldbody>
    <body name="rod">
      <joint name="hinge" axis="0 1 0" armature="0.05" damping="0.1"/>
      <inertial pos="0 0 -0.5" mass="0.6" diaginertia="1e-9 1e-9 1e-9"/>
    </body>
  </worldbody>
  <actuator><motor name="motor" joint="hinge" ctrlrange="-5 5"/></actuator>
</mujoco>
"""
"""The same pendulum, with moment = mass / 2 and inertia = mass / 4 + armature."""
XML_TRUTH = {"body.rod.mass": 0.78, "joint.hinge.armature": 0.005, "joint.hinge.damping": 0.05}
XML_RANGES = {"body.rod.mass": [0.2, 1.6], "joint.hinge.armature": [0, 0.1], "joint.hinge.damping": [0, 0.3]}


class Secretive(gymnasium.Env):
    """Has neither `state` nor `dt`, and its motor lags."""

    def __init__(self):
        self.rig, self.action_space, self.observation_space = Pendulum(), Box(-5, 5, (1,)), Box(-np.inf, np.inf, (2,))

    def reset(self, *, seed=None, options=None):
        self.rig.reset(seed=seed)
        self.torque = 0.0
        return self.rig.state.copy(), {}

    def step(self, action):
        self.torque += 0.3 * (float(action[0]) - self.torque)
        self.rig.step([self.torque])
        return self.rig.state.copy(), 0.0, False, False, {}


def place(env, state):
    env.rig.state = state


def recorded(env, actions, read, columns, dt):
    """A log of the environment's own steps, past the ends of its episodes."""
    rows = []
    for action in actions:
        rows.append([*read(), *np.ravel(action)])
        env.step(action)
    return {"time": np.arange(len(rows)) * dt} | dict(zip(columns, np.array(rows).T, strict=True))


def fitted(settings, *logs, holdout=()):
    """The Fit of logs that are given as columns or as files."""

    def files(logs, stem):
        return [save(Path(f"{stem}{n}.csv"), x) if isinstance(x, dict) else Path(x) for n, x in enumerate(logs, 1)]

    return fit_logs(load_config(settings), files(logs, "log"), files(holdout, "held"))


def values(fit):
    return {name: entry["value"] for name, entry in fit.result["parameters"].items()}
