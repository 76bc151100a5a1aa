"""Reads reward nets from the `imitation` library's files or rlcore's own, and writes rlcore's own.

rlcore's format is safetensors with a JSON description of the architecture.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import torch

from rlcore.envs.spaces import choices, space_from_json
from rlcore.errors import InputError, describe
from rlcore.rewards.imitation_file import read_imitation
from rlcore.rewards.nets import RewardNet, build_net
from rlcore.support.files import write_new
from rlcore.support.tensor_file import read_tensors, tensor_bytes

FORMAT = 1
MAX_BYTES = 2**30


class SpaceMismatch(InputError):
    """A reward net was made for other observations or actions than the environment has."""

    pass


@dataclass(frozen=True)
class SavedNet:
    """A reward net together with the description from which its architecture can be rebuilt."""

    net: RewardNet
    description: dict[str, Any]
    """JSON data with the keys `net` (see `build_net`), `observation_space` and `action_space`."""

    @property
    def spaces(self) -> tuple[gymnasium.Space, ...]:
        """The observation space and the action space that the net was made for."""
        return tuple(space_from_json(self.description[key]) for key in ("observation_space", "action_space"))

    def require_spaces_of(self, env: Any) -> None:
        """Raise `SpaceMismatch` unless `env` has spaces of the types and shapes that the net was made for.

        Their bounds may differ, since randomized physics can change them.
        """
        pairs = zip(("observations", "actions"), self.spaces, (env.observation_space, env.action_space), strict=True)
        for what, own, given in pairs:
            if _layout(own) != _layout(given):
                raise SpaceMismatch(f"The net was made for the {what} {own}, but the environment has {given}.")

    def write(self, path: Path) -> None:
        """Save the net to a new file in rlcore's format."""
        arrays = {name: tensor.numpy() for name, tensor in self.net.state_dict().items()}
        write_new(path, tensor_bytes(arrays, self.description | {"reward_net_format": FORMAT}))


def _layout(space: gymnasium.Space) -> Any:
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _layout(part) for key, part in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return [_layout(part) for part in space]
    # Runs of format 1 use a subclass of Box.
    kind = "Box" if isinstance(space, gymnasium.spaces.Box) else type(space).__name__
    return kind, space.shape, choices(space).tolist()


def read_net(path: str | Path) -> SavedNet:
    """Load a reward net, frozen and in evaluation mode, without running any code from its file.

    The content, and not the file's name, decides whether the format is `imitation`'s or rlcore's. Raises `InputError`
    if it is neither.
    """
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            start = file.read(9)
    except OSError as error:
        raise InputError(f"Cannot read the reward net {path}: {error.strerror}.") from error
    if not start:
        raise InputError(f"{path} is empty. Copy or save it again.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    if start[8:] != b"{":
        arrays, description = read_imitation(path)
    else:
        arrays, description = read_tensors(path)
        if not isinstance(description, dict) or not isinstance(description.get("reward_net_format"), int):
            raise InputError(f"{path} is one of rlcore's files, but not a reward net.")
        if description["reward_net_format"] > FORMAT:
            raise InputError(f"{path} has a newer format than this rlcore reads. Upgrade rlcore.")
    try:
        with torch.device("meta"):  # so that a hostile description cannot allocate memory
            net = build_net(description["net"])
        net.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()}, assign=True)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} does not describe a working reward net ({describe(error)}).") from error
    return SavedNet(net.float().eval().requires_grad_(False), description)
