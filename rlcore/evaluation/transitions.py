"""Recording simulated transitions from across the parameters' ranges, for fitting and validating reward nets."""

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
    """Transitions from many episodes. Each array from `states` on has one entry for each transition along its first
    axis.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    values: np.ndarray
    """The physical parameter values of each episode, with shape (episodes, parameters)."""
    states: Observations
    """The raw observations before each step, with shape (transitions, *observation_space.shape)."""
    actions: np.ndarray
    """The actions in the environment's units, with shape (transitions, *action_space.shape)."""
    next_states: Observations
    """The raw observations after each step. At the end of an episode, this is its true final observation."""
    terminated: np.ndarray
    truncated: np.ndarray
    rewards: np.ndarray
    """The environment's true rewards, with shape (transitions,)."""
    episode_numbers: np.ndarray
    """The episode that each transition belongs to, as an index into `values`, with shape (transitions,)."""


def record_transitions(
    config: RunConfig, episodes: int, rng: np.random.Generator, policy: str | Path | None
) -> Recording:
    """Play `episodes` episodes at parameter values spread over the whole ranges, and return all their transitions.

    Actions are random. If `policy` names a run folder, that run's sampled actions are played in every second
    environment, to reach states that random play does not. Episodes are cut off after `STEP_CAP` steps.
    """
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
