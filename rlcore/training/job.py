"""`Job`, which tells a stage of training what to work on."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.curricula import Curriculum
from rlcore.learners import Learner
from rlcore.rollout.scoring import LearnedReward
from rlcore.rollout.simulator import Simulator
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Position
from rlcore.support.seeds import stage_rng
from rlcore.support.team import ALONE, Team
from rlcore.training.resident import ResidentLearner

if TYPE_CHECKING:
    from rlcore.training.ranks.leader import Ranks


@dataclass(frozen=True, eq=False)
class Job:
    """Tells a stage which run, iteration and attempt to work on, and gives it the run's simulator and generators."""

    folder: RunFolder
    config: RunConfig
    simulator: Simulator
    position: Position
    checkpoint: Path | None
    """The file of the last committed iteration, or None in a new run."""
    attempt: int = 0
    """The attempt's number within the iteration, from 1. It is 0 outside an attempt."""
    steps_spent: int = 0
    """The environment steps that this iteration has taken so far."""
    resident: ResidentLearner = field(default_factory=ResidentLearner)
    """Holds the learner in memory between stages. All jobs of a run share it, until the run is opened again."""
    ranks: "Ranks | None" = None
    """The run's other processes, if it has any."""
    team: Team = ALONE
    """The team of this process, in a function that all of the run's processes call."""

    @property
    def steps_left(self) -> float:
        """The environment steps that remain until `max_steps`, or infinity if there is no such limit."""
        return (self.config.max_steps or math.inf) - self.position.train_steps - self.steps_spent

    @property
    def iteration(self) -> int:
        """The index of the current iteration, from 0."""
        return self.position.iterations

    def progress(self, iterations_ahead: int = 0) -> float:
        """Return the share of the run that is done, from 0 to 1, by whichever of its two limits is nearer."""
        steps = self.position.train_steps + self.steps_spent
        by_iterations = (self.iteration + iterations_ahead) / self.config.iterations
        return max(by_iterations, steps / (self.config.max_steps or math.inf))

    def rng(self, stage: str) -> np.random.Generator:
        """Return a new generator that depends only on the run's seed, the iteration, the attempt and `stage`.

        Each rank of a team gets another one.
        """
        stage += f" on rank {self.team.rank}" * bool(self.team.rank)
        return stage_rng(self.config.seed, stage, self.iteration, self.attempt)

    def file(self, content: str) -> Path:
        """Return the path of this attempt's scratch file `content`, which goes when the iteration is committed."""
        return self.folder.journal.attempts / f"{self.attempt}-{content}.safetensors"

    def learner(self, weights: Path | None) -> Learner:
        """Return the learner saved in `weights`, from memory if it is still there. The caller must not train it."""
        return self.resident.get(self.config, weights) or self.folder.learner(self.config, weights)

    def learned_reward(self) -> LearnedReward | None:
        """Return the run's learned reward, or None if it has none.

        The reward net is loaded each time, so that its running statistics never pass from one stage to the next.
        """
        reward = self.config.reward
        return reward.load(self.folder.reward_net, self.folder.observer(self.config).spaces) if reward else None

    def curriculum(self) -> Curriculum:
        """Return a new copy of the curriculum as it stood at the start of this iteration."""
        return self.folder.curriculum(self.config, self.position)
