"""Real transitions from across the parameters' ranges, for fitting and validating reward nets."""

from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import scipy

from rlcore.config.run_config import RunConfig
from rlcore.envs.batch import Observations
from rlcore.envs.spaces import ActionMap, concatenate, map_observations
from rlcore.errors import InputError
from rlcore.policies.actors import RandomActor
from rlcore.runs.folder import RunFolder
from rlcore.runs.loading import load_policy

STEP_CAP = 1000


@dataclass(frozen=True)
class Recording:
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    values: np.ndarray
    """The parameters of each episode, by its number."""
    states: Observations
    actions: np.ndarray
    next_states: Observations
    terminated: np.ndarray
    truncated: np.ndarray
    rewards: np.ndarray
    episode_numbers: np.ndarray


def record_transitions(
    config: RunConfig, episodes: int, rng: np.random.Generator, policy: str | Path | None
) -> Recording:
    """Random play or, in every second row, the sampled actions of the run in `policy`."""
    if policy and not RunFolder(policy).exists:
        raise InputError(f"{policy} holds no run (it has no run.json), so its policy cannot play.")
    space, trained = config.context_space(), load_policy(policy, seed=0) if policy else None
    low, high = space.reach()
    contexts = low + (high - low) * scipy.stats.qmc.LatinHypercube(len(low), rng=rng).random(episodes)
    steps = []
    with (
        config.simulator() as simulator,
        simulator.collector(simulator.rows_for(episodes), lambda *_: contexts, rng) as collector,
    ):
        spaces = collector.spaces
        if spaces.text:
            raise InputError("Reward nets need numeric observations, but this environment gives text.")
        layout = spaces.observation.shape, spaces.action
        if trained and (trained.observation_space.shape, trained.action_space) != layout:
            raise InputError(f"The policy in {policy} is for another environment.")
        actor, state = RandomActor(ActionMap(spaces.action), hold=0.8), None
        collector.start(episodes, step_cap=STEP_CAP)
        while collector.running.any():
            live, numbers, seen = collector.running.copy(), collector.episode_numbers.copy(), collector.seen
            actions, state = actor.act(collector.view, state, rng)
            if trained:
                trained.reset(collector.view.first)
                columns = zip(space.names, space.parameters, space.values(contexts[numbers]).T, strict=True)
                known = {name: list(map(parameter.setting, values)) for name, parameter, values in columns}
                chosen = trained.act(seen.observations, False, parameters=known, action_mask=seen.action_mask)
                actions[::2] = chosen[::2]
            rewards, terminated, truncated, _ = collector.step(actions)
            reached = collector.reached.observations
            step = seen.observations, actions, reached, terminated, truncated, rewards, numbers
            steps.append(map_observations(lambda column, live=live: column[live], step))
    return Recording(spaces.observation, spaces.action, space.values(contexts), *concatenate(steps))
