"""Finding a MuJoCo simulation wherever an environment keeps it."""

import sys
from collections import deque
from types import ModuleType
from typing import Any

DEEPEST = 7  # dm_control's lies five attributes down
MOST_VISITED = 2000

Route = tuple[Any, ...]


def _children(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, dict):
        return holder
    if isinstance(holder, list | tuple):
        return dict(enumerate(holder[:8]))
    return {} if isinstance(holder, type | ModuleType) else getattr(holder, "__dict__", {})


def follow(root: Any, route: Route) -> Any:
    for key in route:
        root = _children(root)[key]
    return root


def route_to_data(env: Any) -> Route | None:
    """Where the MjData of `env.model` lies or, without such a model, the nearest one."""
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
