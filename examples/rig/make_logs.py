"""Write three noisy logs into logs/, in place of a real rig's. The logged pendulum's motor responds one step late."""

from pathlib import Path

import numpy as np
from rig import Pendulum

Path("logs").mkdir(exist_ok=True)
for number in (1, 2, 3):
    rng, real = np.random.default_rng(number), Pendulum(inertia=0.21, moment=0.4, damping=0.08)
    real.reset(seed=number)
    torques, rows = rng.uniform(-2, 2, 40).repeat(8), []
    for step, torque in enumerate(torques):
        rows.append([step * real.dt, *rng.normal(real.state, [0.005, 0.1]), torque])
        real.step(torques[[max(step - 1, 0)]])
    np.savetxt(f"logs/log{number}.csv", rows, "%.5f", ",", header="time,position,velocity,torque", comments="")
