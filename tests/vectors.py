"""Native vector environments and a backend, as users write them. All are one task: a drifting point."""

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rlcore.envs import Allowed, Batch, RawObservation, StepResult

SPACE = Box(-np.inf, np.inf, (1,), np.float64)


class Drift(VectorEnv):
    """x grows by `speed` and the action, and the episode ends at 10."""

    def __init__(self, num_envs, mode="NextStep", masks=True, hidden=False):
        self.num_envs, self.masks, self.speed = num_envs, masks, 1.0
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        self.single_observation_space, self.single_action_space = SPACE, Box(0, 1, (1,))
        self.observation_space = batch_space(SPACE, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.state = {} if hidden else vars(self)
        self.state.update(x=np.zeros(num_envs), done=np.zeros(num_envs, bool))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rows = options["reset_mask"] if options and self.masks else slice(None)
        self.state["x"][rows], self.state["done"][rows] = 0, False
        return self.state["x"][:, None], {}

    def step(self, actions):
        x, done, mode = self.state["x"], self.state["done"], self.metadata["autoreset_mode"]
        assert not (mode == AutoresetMode.DISABLED and done.any())
        x[:] = np.where(done, 0, x + self.speed + actions[:, 0])
        rewards, ended = x.copy(), x >= 10
        info = {"is_success": ended}
        if mode == AutoresetMode.SAME_STEP:
            info = {"final_obs": np.array([*x[:, None].copy(), None], object)[:-1], "final_info": info}
            x[ended] = 0
        else:
            done[:] = ended
        return x[:, None], rewards, ended, np.zeros_like(ended), info


class DriftBatch(Batch):
    observation_space, action_space, max_episode_steps = SPACE, Box(0, 1, (1,)), 10

    def __init__(self, config, parameters, size):
        self.size, self.nominal, self.allowed = size, {"speed": 1.0}, {"speed": Allowed(1, 50)}
        self.flaw = config.kwargs.get("flaw")
        self.x, self.speed, self.running = np.zeros(size), np.ones(size), np.zeros(size, bool)

    def seen(self):
        return RawObservation(self.x[:, None] if self.flaw == "views" else self.x[:, None].copy())

    def reset(self, mask, values, seeds):
        self.speed[mask] = values[mask, 0]
        self.x[mask | (self.flaw == "resets all")] = np.random.default_rng().random() if self.flaw == "unseeded" else 0
        self.running |= mask
        return self.seen()

    def step(self, actions):
        moving = self.running | (self.flaw == "never idles")
        self.x += moving * (self.speed + actions[:, 0])
        ended = moving & (self.x >= 10)
        self.running &= ~ended
        rewards = (moving * self.x)[:, None] if self.flaw == "shape" else moving * self.x
        return StepResult(self.seen(), rewards, ended, np.zeros(self.size, bool), np.full(self.size, np.nan))

    def halt(self):
        self.running[:] = False
