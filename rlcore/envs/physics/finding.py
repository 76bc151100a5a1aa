"""Finds the MuJoCo `MjData` inside an environment, whichever attribute holds it."""

import sys
from collections import deque
from types import ModuleType
from typing import Any

DEEPEST = 7  # dm_control's lies five attributes down
MOST_VISITED = 2000

Route = tuple[Any, ...]
"""The attribute names, keys and indices that lead from an environment to an object inside it."""


def _children(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, dict):
        return holder
    if isinstance(holder, list | tuple):
        return dict(enumerate(holder[:8]))
    return {} if isinstance(holder, type | ModuleType) else getattr(holder, "__dict__", {})


def follow(root: Any, route: Route) -> Any:
    """Return the object that `route` leads to from `root`."""
    for key in route:
        root = _children(root)[key]
    return root


def route_to_data(env: Any) -> Route | None:
    """Return the route from `env` to its MuJoCo `MjData`, found by breadth-first search, or None.

    If `env.model` is an `MjModel`, only data of that model counts.
    """
    if (mujoco := sys.modules.get("mujoco")) is None:
        return None
    model = getattr(env, "model", None)
    waiting: deque[tuple[Route, Any]] = deque([((), env)])
    visited = {id(env)}
    while waiting and len(visited) < MOST_VISITED:
        route, holder = waiting.popleft()
        for key, child in sorted(_children(holder).items(), key=lambda item: item[0] != "data"):
            if isinstance(child, mujoco.MjData):
                if not isinstance(model, mujoco.MjModel) or child.model is model:
                    return (*route, key)
            elif len(route) < DEEPEST and id(child) not in visited and _children(child):
                visited.add(id(child))
                waiting.append(((*route, key), child))
    return None
