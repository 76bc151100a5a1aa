"""Finds the columns of a log that hold each joint's position, velocity and command, by the words in their titles."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rlcore.fitting.model_names import Part, named_part, words_of

POSITION, VELOCITY, TORQUE, TARGET, TORQUE_COMMAND = "position", "velocity", "torque", "target", "torque command"
_COMMANDED = {"target", "goal", "command", "cmd", "des", "desired", "setpoint", "action", "ctrl", "reference", "ref"}
_QUANTITIES = {
    VELOCITY: {"velocity", "velocitie", "vel", "speed", "dq", "qd", "qvel"},
    TORQUE: {"torque", "tau", "effort", "force"},
    POSITION: {"position", "pos", "q", "angle", "qpos"},
}
_OTHERS = {"error", "err", "kp", "kd", "kv", "gain", "limit", "enable", "acceleration", "acc", "current", "max", "min"}


def _kind_of(words: set[str]) -> str | None:
    words |= {word.removesuffix("s") for word in words}
    quantity = next((name for name, spellings in _QUANTITIES.items() if words & spellings), None)
    if words & _OTHERS:
        return None
    if words & _COMMANDED:
        return {VELOCITY: None, TORQUE: TORQUE_COMMAND}.get(quantity or "", TARGET)
    return quantity or (POSITION if {"observation", "state"} <= words else None)


def columns_by_joint(titles: Sequence[str], parts: Sequence[Part]) -> dict[tuple[Part, str], str]:
    """Return the title for each of `parts` and each kind of signal, where one is plainer than all others.

    The titles of a model with a single joint need not name it.
    """
    found = defaultdict(list)
    for title in titles:
        if part := named_part(title, parts) or (parts[0] if len(parts) == 1 else None):
            words = Counter(words_of(title))
            words -= max((Counter(words_of(name)) for name in part), key=lambda own: (own & words).total())
            if kind := _kind_of(set(words)):
                found[part, kind].append((words.total(), title))
    plainest = {key: [title for length, title in each if length == min(each)[0]] for key, each in found.items()}
    return {key: chosen[0] for key, chosen in plainest.items() if len(chosen) == 1}
