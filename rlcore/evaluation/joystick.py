"""Holds a walker's joystick in each direction, and under rising latency, to see what the robot does."""

from typing import Any

import numpy as np

from rlcore.envs.batch import Batch, BatchWrapper
from rlcore.envs.make import factory_of
from rlcore.envs.terms import Joystick
from rlcore.evaluation.robustness import Evaluator

STICKS = {
    "forward at full speed": (1, 0, 0),
    "forward at half speed": (0.5, 0, 0),
    "backward": (-0.6, 0, 0),
    "sideways": (0, 0.6, 0),
    "turn on the spot": (0, 0, 0.8),
    "turn while walking": (0.5, 0, 0.8),
    "stand": (0, 0, 0),
}
LATENCIES, REPEATS = 9, 3
SETTLING_SECONDS = 1.5


def joystick_results(evaluator: Evaluator) -> dict[str, Any]:
    """Return the entry `joystick` of evaluation.json, or nothing if the task has no `Joystick`.

    All parameters are nominal, apart from the action delay, which rises to twice the end of its range.
    """
    config = evaluator.config
    if not isinstance(joystick := getattr(factory_of(config.env.id), "command", None), Joystick):
        return {}
    cases: list[dict[str, Any]] = [
        {"name": name, "stick": stick, "at": {}}
        for name, stick in STICKS.items()
        if np.count_nonzero(joystick.command_for(np.array(stick))) == np.count_nonzero(stick)
    ]
    delays = [
        (name, x) for name, x in config.parameters.items() if (x.path or name) == "action_delay" and not x.channels
    ]
    for name, parameter in delays[:1]:
        ladder = np.linspace(0, 2 * parameter.reach()[1], LATENCIES).round(6)
        for value in np.unique(
            ladder if parameter.unit in ("seconds", "fractional_steps") else ladder.round()
        ).tolist():
            if evaluator.is_possible(name, value):
                cases.append({"name": "latency", "stick": STICKS["forward at half speed"], "at": {name: value}})
    sticks = np.repeat([case.pop("stick") for case in cases], REPEATS, axis=0)
    values = np.repeat([evaluator.exact_values(case["at"]) for case in cases], REPEATS, axis=0)
    commands, velocities, falls, seconds = _held(evaluator, values, sticks)
    for case, rows in zip(cases, np.arange(len(sticks)).reshape(-1, REPEATS), strict=True):
        upright = rows[~falls[rows]]
        case |= {"command": commands[rows[0]].tolist(), "episodes": REPEATS, "falls": REPEATS - len(upright)}
        case["velocity"] = velocities[upright].mean(0).tolist() if len(upright) else None
        for name, value in case.pop("at").items():
            case["seconds"] = value * (1 if config.parameters[name].unit == "seconds" else seconds)
    return {"joystick": cases}


def _held(
    evaluator: Evaluator, values: np.ndarray, sticks: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Return each episode's command, its mean velocity and whether it ended early, and then the seconds in a step."""
    config, count = evaluator.config, len(values)
    backend = "gymnasium" if config.env.backend == "warp" else config.env.backend
    near = config.with_derived(env=config.env.with_derived(workers=0, backend=backend))
    total, steps, falls = np.zeros((count, 3)), np.zeros(count), np.zeros(count, bool)
    script, rng = (values, np.resize(evaluator.seeds(REPEATS), count)), np.random.default_rng(0)
    with near.simulator() as simulator, simulator.collector(count, None, rng, script=script) as collector:
        collector.start(count)
        robots, running = _robots_of(collector.batch), collector.running.copy()
        for robot, own in zip(robots, np.split(sticks, len(robots)), strict=True):
            robot.steer(own)
        commands = np.vstack([robot.command.value for robot in robots])
        for step, transition in enumerate(collector.play(evaluator.actor, None)):
            falls |= transition.terminated & running
            running &= ~(transition.terminated | transition.truncated)
            counts = running & (
                step * robots[0].dt >= min(SETTLING_SECONDS, robots[0].max_episode_steps * robots[0].dt / 2)
            )
            total[counts] += (np.vstack([robot.command.errors() for robot in robots]) + commands)[counts]
            steps += counts
    return commands, total / np.maximum(steps, 1)[:, None], falls, robots[0].dt


def _robots_of(batch: Batch) -> list[Any]:
    inner: Any = batch
    while isinstance(inner, BatchWrapper):
        inner = inner.inner
    return [inner.robot] if hasattr(inner, "robot") else [member.adapter.robot for member in inner.envs]
