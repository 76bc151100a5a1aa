"""The Gymnasium environment `rlcore/TextWorld-v0`, whose episodes are generated text games of varying difficulty."""

import re
import string
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete, Text

from rlcore.envs.text_world.games import VERBS, game

LEVELS = ((2, 2), (3, 3), (4, 4), (5, 5))
LONGEST_TEXT = 4000
MOST_GAMES = 1000  # the most games per level


def verb_and_object(command: str) -> tuple[str, str]:
    """Split a command into its verb and the rest, dropping any `from ...` or `with ...` clause.

    The object determines those clauses. It does not determine where `put` or `insert` places it, so a destination is
    kept.
    """
    verb, thing = re.split(" from | with ", command)[0].split(maxsplit=1)
    return verb, thing


class TextWorld(gymnasium.Env):
    """A text environment in which each episode is a TextWorld game, drawn at random from one level of difficulty.

    `levels` holds a (rooms, quest length) pair for each level, and each level has `games` games. The attribute
    `difficulty`, rounded, selects the level, and can be randomized. With `unseen`, the environment plays a held-out set
    of games with the same action space.

    - The observation is text: the inventory, the room's description and the quest's last step.
    - The action is an index into the attribute `commands` or, with `commands="verb-object"`, an index into `VERBS` and
      one into `objects`. `info["action_mask"]` marks the admissible actions, and any other action does nothing.
    - The reward is 1 for a win and -1 for a loss. Any other command earns `shaping` if it brings a win nearer, and
      costs `shaping` if it does the opposite.
    """

    def __init__(
        self,
        levels: Sequence[Sequence[int]] = LEVELS,
        games: int = 3,
        commands: str = "admissible",
        unseen: bool = False,
        difficulty: float = 0,
        shaping: float = 0.5,
    ) -> None:
        if commands not in ("admissible", "verb-object"):
            raise ValueError("commands must be admissible or verb-object")
        if not (levels and all(len(level) == 2 and min(level) >= 1 for level in levels)):
            raise ValueError("levels must be pairs of [rooms, quest length], each at least 1")
        if not 1 <= games <= MOST_GAMES:
            raise ValueError(f"games must be from 1 to {MOST_GAMES}")
        self.difficulty, self.shaping = difficulty, shaping
        both = [[game(rooms, length, number) for number in range(2 * games)] for rooms, length in levels]
        self._levels = [level[int(unseen) :: 2] for level in both]
        self.commands = sorted({command for level in both for each in level for command in each.commands})
        self.objects = sorted({verb_and_object(command)[1] for command in self.commands})
        self._places: dict[str, tuple[int, ...]]
        if commands == "admissible":
            self._sizes = [len(self.commands)]
            self._places = {command: (place,) for place, command in enumerate(self.commands)}
        else:
            self._sizes, pairs = [len(VERBS), len(self.objects)], map(verb_and_object, self.commands)
            places = [(VERBS.index(verb), self.objects.index(thing)) for verb, thing in pairs]
            self._places = dict(zip(self.commands, places, strict=True))
        self.action_space = Discrete(self._sizes[0]) if commands == "admissible" else MultiDiscrete(self._sizes)
        self.observation_space = Text(LONGEST_TEXT, charset=string.printable)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[str, dict]:
        super().reset(seed=seed)
        level = self._levels[min(max(round(self.difficulty), 0), len(self._levels) - 1)]
        self._game = level[self.np_random.integers(len(level))]
        self._now = self._game.start
        return self._now.text, self._info()

    def step(self, action: Any) -> tuple[str, float, bool, bool, dict]:
        before, chosen = self._now, tuple(np.ravel(action).tolist())
        if command := next((command for command in before.admissible if self._places[command] == chosen), None):
            self._now = self._game.after(before, command)
        now = self._now
        ended = now.won or now.lost or not now.admissible
        reward = (1.0 if now.won else -1.0) if ended else self.shaping * np.sign(before.steps_left - now.steps_left)
        return now.text, float(reward), ended, False, self._info() | {"is_success": now.won}

    def _info(self) -> dict[str, Any]:
        masks = [np.zeros(size, bool) for size in self._sizes]
        for command in self._now.admissible:
            for mask, place in zip(masks, self._places[command], strict=True):
                mask[place] = True
        return {"action_mask": masks, "admissible_commands": self._now.admissible}
