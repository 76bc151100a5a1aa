"""Deciding what each input and output of an ONNX graph is for, by its name or by what the user states.

Their order and shapes decide nothing. docs/policy-formats.md lists the names that are recognised.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple

from rlcore.errors import InputError, suggest
from rlcore.policies.foreign.reference import PolicyReference
from rlcore.policies.observer import Spaces

_DIRECTION = {"in", "out", "input", "output", "next", "new", "prev", "previous", "last"}
_MEMORY = {"h", "c", "hidden", "cell", "state", "states", "memory", "history", "recurrent", "rnn", "lstm", "gru"}
_ACTION = {"action", "actions"}
_MEAN = {"mu", "mus", "mean", "means", "loc"}
_SCORES = {"logits", "probs", "probabilities", "q", "scores"}
_FILLERS = {"out", "output", "outputs", "policy", "pi", "actor", "continuous", "discrete", "0"}
_NO_ACTION = re.compile(r"(log)?(std|sigma|var|p|prob|value|version|entropy|reward)s?|v|vf|critic")
_OBSERVATION = r"obs|observations?"
_BY_NAME = {
    rf"({_OBSERVATION})([_:]0)?": "observation",
    r"episode_starts?": "episode_start",
    r"action_masks?": "action_mask",
}


class Wiring(NamedTuple):
    """The roles of an ONNX graph's inputs and outputs."""

    action: str
    """The name of the output that is the action."""
    sources: dict[str, str]
    """What each input gets, by the input's name, in the syntax of the option `input.NAME=`."""


def wire(inputs: list[str], outputs: list[str], reference: PolicyReference, spaces: Spaces, is_own: bool) -> Wiring:
    """Return the role of each of a graph's inputs and its action output, or raise InputError if a name leaves one open.

    `is_own` says that rlcore exported the graph. The order in which it takes observation parts and parameters is then
    known.
    """
    sources = {name: reference.options[key] for name in inputs if (key := f"input.{name}") in reference.options}
    for name in inputs:
        if name not in sources and (source := _source_by_name(name, outputs, spaces.observation, is_own)):
            sources[name] = source
    _find_observation(inputs, sources, reference, spaces.observation, is_own)
    states = {source for name, source in sources.items() if _stem(name) not in _ACTION}
    action = _action_output(outputs, states, reference, isinstance(spaces.action, Box))
    for name in inputs:
        if name not in sources and not re.fullmatch(r"(prev|previous|last)_actions?", name.lower()):
            raise InputError(
                f"{reference.name} has the input '{name}', and its name does not say what it takes. State that with "
                f"{reference.stating(f'input.{name}=SOURCE')}, where SOURCE is `observation`, `observation.KEY`, "
                "`parameters.NAME`, numbers such as 0.5:0:0, or the output that renews it as recurrent state "
                f"({', '.join(outputs)})."
            )
    return Wiring(action, {name: sources.get(name, action) for name in inputs})


def _words(name: str) -> list[str]:
    """Split a name in snake case or camel case into lower-case words and numbers."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _stem(name: str) -> str:
    """Strip the words for a direction from a name, so that `h_in`, `h_out`, `next_h`, `h0` and `hn` all give `h`."""
    name = re.sub(r"(?i)^([hc])_?[0n]$", r"\1", name)
    return "_".join(word for word in _words(name) if word not in _DIRECTION)


def _source_by_name(name: str, outputs: Sequence[str], space: Space, is_own: bool) -> str | None:
    """Return the source that an input's name stands for, or None if the name does not say."""
    for key in space.keys() if isinstance(space, Dict) and not is_own else ():
        if re.fullmatch(rf"(({_OBSERVATION}|inputs?)[_./:]+)?{re.escape(key)}", name):
            return f"observation.{key}"
    for pattern, source in (_BY_NAME | ({"parameters": "parameters"} if is_own else {})).items():
        if re.fullmatch(pattern, name.lower()):
            return source
    # A bare `velocity` may be a sensor's, even beside an output `next_velocity`.
    is_state = set(_words(name)) & (_MEMORY | _DIRECTION) and _stem(name) not in _ACTION
    alike = [output for output in outputs if _stem(output) == _stem(name) != ""]
    return alike[0] if is_state and len(alike) == 1 else None


def _find_observation(
    inputs: list[str], sources: dict[str, str], reference: PolicyReference, space: Space, is_own: bool
) -> None:
    """Make sure that some input in `sources` gets the observation.

    If no input is named after the observation and only one has no source yet, that one gets it. An input for a whole
    Dict or Tuple is refused unless the user states the order of its parts.
    """
    unstated = [name for name in inputs if f"input.{name}" not in reference.options]
    if not any(re.search(r"(^|:)observation($|[.:])", source) for source in sources.values()):
        left = unstated if len(inputs) == 1 else [name for name in unstated if name not in sources]
        left = [name for name in left if _stem(name) not in _ACTION]
        left = [name for name in left if name.lower().startswith("obs")] or left
        if len(left) != 1:
            raise InputError(
                f"{reference.name} does not say which of its inputs ({', '.join(inputs)}) takes the observation. "
                f"State that with {reference.stating('input.NAME=observation')}"
            )
        sources[left[0]] = "observation"
    whole = [name for name in unstated if sources.get(name) == "observation"]
    if whole and isinstance(space, Dict | Tuple) and len(space) > 1 and not is_own:
        keys = space.keys() if isinstance(space, Dict) else range(len(space))
        parts = ":".join(f"observation.{key}" for key in keys)
        raise InputError(
            f"{reference.name} does not say which parts of the observation its input '{whole[0]}' takes, or in which "
            f"order. State that, as in {reference.stating(f'input.{whole[0]}={parts}')}"
        )


def _action_output(outputs: list[str], states: set[str], reference: PolicyReference, continuous: bool) -> str:
    """Return the name of the output that is the action. `states` holds the outputs that renew recurrent inputs."""
    if stated := reference.options.get("action"):
        if stated not in outputs:
            raise InputError(f"{reference.name} has no output '{stated}'. {suggest(stated, outputs)}")
        return stated

    words = {name: set(_words(name)) - _FILLERS for name in outputs if name not in states}
    raw, marks = (_MEAN, _MEAN) if continuous else (_SCORES | {"value", "values"}, _SCORES)
    # The candidates, from the clearest names to the least clear. The first list that is not empty must have one entry.
    kinds = (
        [name for name, x in words.items() if x & _ACTION and x - _ACTION == {"deterministic"}],
        [name for name, x in words.items() if x and x <= _ACTION],
        [name for name, x in words.items() if x & marks and x <= raw | _ACTION],
        [name for name, x in words.items() if not any(map(_NO_ACTION.fullmatch, x))],
    )
    found = next(filter(None, kinds), [])
    if found is kinds[-1] and len(words) > 1 and any(words[name] for name in found):
        found = []  # among several, only a name as bare as `output` is taken for the action
    if len(found) != 1:
        raise InputError(
            f"{reference.name} does not say which of its outputs ({', '.join(outputs)}) is the action. State that "
            f"with {reference.stating('action=OUTPUT')}"
        )
    return found[0]
