"""Generates TextWorld games, caches them on disk, and memoises their transitions to avoid the slow game engine."""

import tempfile
import threading
import warnings
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from rlcore.errors import InputError
from rlcore.support.atomic import replace_file
from rlcore.support.home import home
from rlcore.support.plugins import import_extra

textworld = import_extra("textworld", "textworld")

VERBS = ("go", "take", "drop", "open", "close", "unlock", "lock", "eat", "put", "insert")
"""The verbs that change the game's world. Others, such as `look`, only show what the observation already has."""
TRIES = 20  # seeds for each game; some worlds have no quest of the length asked for


@dataclass(eq=False)
class Situation:
    """One state of a game: the text shown, the admissible commands, and whether the game is won or lost."""

    text: str
    admissible: list[str]
    won: bool
    lost: bool
    steps_left: int
    """The number of commands in TextWorld's own solution from this state."""
    route: tuple[str, ...]
    """A sequence of commands that leads to this state from the start."""
    leads_to: dict[str, "Situation"] = field(default_factory=dict)
    """Caches the state that each command tried so far leads to."""


class Game:
    """One generated TextWorld game, identified by its rooms, its quest's length and a `number`.

    Games are deterministic and the engine takes milliseconds per step, so each transition is computed only once.
    """

    def __init__(self, rooms: int, quest_length: int, number: int) -> None:
        self._recipe = rooms, quest_length, number
        folder = home() / "textworld" / textworld.__version__
        folder.mkdir(parents=True, exist_ok=True)
        self._rules = folder / f"rooms{rooms}-quest{quest_length}-{number}.json"
        self._known: dict[Any, Situation] = {}
        self._engine_at: Situation | None = None
        self._turn = threading.Lock()
        with FileLock(self._rules.with_suffix(".lock")):
            if not self._rules.exists():
                self._invent()
        self._game = textworld.Game.load(str(self._rules))
        self.commands = sorted({x for x in self._game.possible_admissible_commands if x.split()[0] in VERBS})

    def _invent(self) -> None:
        rooms, quest_length, number = self._recipe
        for attempt in range(TRIES):
            options = textworld.GameOptions()
            options.nb_rooms, options.nb_objects, options.quest_length = rooms, rooms + 2, quest_length
            options.seeds = (number * TRIES + attempt) * 10_000 + rooms * 100 + quest_length
            options.grammar.only_last_action = True
            try:
                game = textworld.generator.make_game(options)
            except textworld.generator.QuestGenerationError:
                continue
            with tempfile.TemporaryDirectory() as scratch:
                game.save(f"{scratch}/game.json")
                return replace_file(self._rules, Path(scratch, "game.json").read_bytes())
        raise InputError(f"env.kwargs.levels: TextWorld finds no quest of {quest_length} commands in {rooms} rooms.")

    @cached_property
    def _engine(self) -> Any:
        """The running game engine. Compiling a game takes seconds, so that is put off until it is first played."""
        story = self._rules.with_suffix(".z8")
        with FileLock(self._rules.with_suffix(".lock")):
            if not story.exists():
                with tempfile.TemporaryDirectory() as scratch:
                    options = textworld.GameOptions()
                    options.path = f"{scratch}/game.z8"
                    replace_file(story, Path(textworld.generator.compile_game(self._game, options)).read_bytes())
        wanted = ("description", "inventory", "admissible_commands", "won", "lost", "facts", "policy_commands")
        with warnings.catch_warnings(action="ignore"):  # Jericho does not know generated games
            return textworld.start(str(story), textworld.EnvInfos(**dict.fromkeys(wanted, True)))

    @cached_property
    def start(self) -> Situation:
        """The state in which the game begins."""
        with self._turn:
            return self._note(self._engine.reset(), ())

    def after(self, situation: Situation, command: str) -> Situation:
        """Return the state that the admissible `command` leads to from `situation`."""
        with self._turn:
            if command not in situation.leads_to:
                if self._engine_at is not situation:
                    self._engine_at = None
                    self._engine.reset()
                    for earlier in situation.route:
                        self._engine.step(earlier)
                self._engine_at = None
                situation.leads_to[command] = self._note(self._engine.step(command)[0], (*situation.route, command))
        return situation.leads_to[command]

    def _note(self, state: Any, route: tuple[str, ...]) -> Situation:
        text = f"{state.inventory} {state.description} {self._game.objective}"
        key = frozenset(map(str, state.facts)), text, len(state.policy_commands)
        admissible = [command for command in state.admissible_commands if command in self.commands]
        fresh = Situation(" ".join(text.split()), admissible, state.won, state.lost, len(state.policy_commands), route)
        self._engine_at = self._known.setdefault(key, fresh)
        return self._engine_at


game = cache(Game)
