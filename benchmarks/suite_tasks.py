"""The tasks on which untuned curricula are compared. Each gives only env, parameters, history and max_steps."""

from pathlib import Path

GATE = "rlcore/PointMassGate-v0"
NEEDLE = {
    "gate_position": {"target": {"range": [2.49, 2.51]}, "bounds": [-4, 4]},
    "gate_width": {"target": {"range": [0.5, 0.51]}, "bounds": [0.5, 8]},
    "friction": {"target": {"range": [0, 0.01]}, "bounds": [0, 4]},
}


def task(env: str | dict, max_steps: int, history: int = 0, **parameters) -> dict:
    sections = {name: x if isinstance(x, dict) else {"range": x} for name, x in parameters.items()}
    return {"env": env, "parameters": sections, "observation": {"history": history}, "max_steps": max_steps}


SUITE = {
    "pendulum": task("Pendulum-v1", 400_000, m=[0.5, 1.5], l=[0.6, 1.4]),
    "pendulum-wide": task("Pendulum-v1", 640_000, 3, m=[0.2, 3], l=[0.3, 2], g=[3, 16]),
    "cartpole-wide": task(
        "CartPole-v1",
        400_000,
        3,
        gravity=[2, 40],
        masscart=[0.2, 10],
        masspole=[0.02, 3],
        length=[0.05, 2],
        force_mag=[2, 40],
    ),
    "gate-wide": task(
        GATE,
        800_000,
        gate_position=[-4, 4],
        gate_width={"target": {"range": [0.5, 1.5]}, "bounds": [0.5, 8]},
        friction=[0, 4],
    ),
    "needle": task(GATE, 800_000, **NEEDLE),
    "two-gates": task(GATE, 1_200_000, **{name: {"bounds": x["bounds"]} for name, x in NEEDLE.items()})
    | {"target": {"samples": str(Path(__file__).with_name("two_gates.csv"))}},
    "drone": task(
        {"id": "drone:Drone", "max_episode_steps": 100},
        100_000,
        3,
        mass=[0.5, 2.2],
        drag={"range": [0, 1], "setter": "drone:set_drag", "nominal": 0.3},
        action_delay=[0, 3],
    ),
    "heavy-pendulum": task(
        "Pendulum-v1",
        300_000,
        m={"target": {"range": [1.9, 2.1]}, "bounds": [0.3, 2.1]},
        l={"target": {"range": [1.0, 1.1]}, "bounds": [0.4, 1.1]},
    ),
    "weak-car": task(
        {"id": "MountainCarContinuous-v0", "max_episode_steps": 300},
        100_000,
        power={"target": {"range": [0.001, 0.0012]}, "bounds": [0.001, 0.02]},
    ),
}

ROBOT_RANGES = {
    "body.*.mass": {"range": [0.5, 1.5], "relative": True, "each": True},
    "friction": {"range": [0.5, 1.5], "relative": True},
    "action_delay": [0, 2],
}
ROBOTS = {name.lower(): task(f"{name}-v5", 1_500_000, 2, **ROBOT_RANGES) for name in ("Hopper", "Walker2d", "Ant")}

# First run after the curricula's and the learner's defaults were fixed. Tuning on them would spend them.
LATER = {
    "heavy-acrobot": task(
        {"id": "Acrobot-v1", "max_episode_steps": 200},
        100_000,
        LINK_MASS_2={"target": {"range": [1.8, 2]}, "bounds": [0.2, 2]},
        LINK_LENGTH_1={"target": {"range": [1, 1.2]}, "bounds": [0.4, 1.2]},
    ),
    "late-cart": task(
        {"id": "InvertedPendulum-v5", "max_episode_steps": 200},
        100_000,
        4,
        **{"body.*.mass": {"range": [0.3, 3], "relative": True, "each": True}},
        action_delay=[0, 4],
    ),
    "hill-car": task(
        "MountainCar-v0",
        150_000,
        force={"target": {"range": [0.0009, 0.0013]}, "bounds": [0.0009, 0.008]},
        gravity={"target": {"range": [0.002, 0.003]}, "bounds": [0.0005, 0.003]},
    ),
}

TASKS = SUITE | ROBOTS | LATER
SEEDS, ROBOT_SEEDS = 10, 5
