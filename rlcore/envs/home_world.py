"""The Home world (Narasimhan, Kulkarni and Barzilay, 2015), a small text game.

The player reads which need it has, walks to the room that can meet the need, and gives the right command there.
"""

import string
from typing import Any, NamedTuple

import gymnasium
from gymnasium.spaces import MultiDiscrete, Text

VERBS = ("watch", "exercise", "eat", "sleep", "go")
OBJECTS = ("tv", "bike", "apple", "bed", "north", "east", "south", "west")
GO = VERBS.index("go")


class Room(NamedTuple):
    """One room of the house. The room at index i of `ROOMS` meets its need by `VERBS[i]` applied to `OBJECTS[i]`."""

    need: str
    descriptions: tuple[str, str, str]
    """Three ways to describe the room, of which only the first names it."""


ROOMS = (
    Room("bored", ("This is the living room.", "A sofa faces a dark screen.", "Magazines cover a low table.")),
    Room("unfit", ("This is the garden.", "Grass grows around two pedals.", "Birds sing in a hedge.")),
    Room("hungry", ("This is the kitchen.", "Fruit lies beside a sink.", "A kettle hums on a stove.")),
    Room("sleepy", ("This is the bedroom.", "Pillows rest on a quilt.", "A wardrobe stands by drawn curtains.")),
)

# Corners run clockwise from the north-west. Each layout gives the room in each corner.
LAYOUTS = {"standard": (0, 1, 2, 3), "transfer": (2, 0, 3, 1)}
EXITS = ({"east": 1, "south": 3}, {"west": 0, "south": 2}, {"north": 1, "west": 3}, {"north": 0, "east": 2})


class HomeWorld(gymnasium.Env):
    """The Gymnasium environment `rlcore/HomeWorld-v0`, whose observations are sentences.

    An action is a pair of an index into `VERBS` and an index into `OBJECTS`. The reward is 1 for meeting a need, -0.01
    for any other sensible command, and -0.1 otherwise. `info["is_success"]` is true once all needs are met. Three
    attributes set the difficulty:

    - `mislead` is the probability that a need comes with a sentence that denies another need.
    - `vagueness` is the probability that a description does not name its room.
    - `needs` is the number of needs that come one after another. It is rounded, and lies from 1 to 4.
    """

    def __init__(
        self, layout: str = "standard", mislead: float = 1.0, vagueness: float = 2 / 3, needs: float = 1
    ) -> None:
        if layout not in LAYOUTS:
            raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}")
        self.mislead, self.vagueness, self.needs = mislead, vagueness, needs
        self._rooms = LAYOUTS[layout]
        self.observation_space = Text(100, charset=string.ascii_letters + " .")
        self.action_space = MultiDiscrete([len(VERBS), len(OBJECTS)])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[str, dict]:
        super().reset(seed=seed)
        self._corner = int(self.np_random.integers(4))
        order = self.np_random.permutation(4).tolist()
        self._pending = order[: min(max(round(self.needs), 1), 4)]
        self._announce(denied=order[-1])
        return self._observe(), {}

    def step(self, action: Any) -> tuple[str, float, bool, bool, dict]:
        verb, thing = map(int, action)
        room, beyond = self._rooms[self._corner], EXITS[self._corner].get(OBJECTS[thing])
        if verb == thing == room == self._pending[0]:
            reward, met = 1.0, self._pending.pop(0)
            if self._pending:
                self._announce(denied=met)
        elif verb == GO and beyond is not None:
            reward, self._corner = -0.01, beyond
        else:
            reward = -0.01 if verb == room and (thing == room or beyond is not None) else -0.1
        return self._observe(), reward, not self._pending, False, {"is_success": not self._pending}

    def _announce(self, denied: int) -> None:
        denial = f"You are not {ROOMS[denied].need}. " * bool(self.np_random.random() < self.mislead)
        self._quest = f"{denial}You are {ROOMS[self._pending[0]].need}."

    def _observe(self) -> str:
        vague, which = self.np_random.random(2)
        description = ROOMS[self._rooms[self._corner]].descriptions[1 + (which < 0.5) if vague < self.vagueness else 0]
        return f"{description} {self._quest}"
