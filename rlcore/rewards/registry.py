"""The registry of reward types. A type is a named way of loading a file as a reward function."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlcore.errors import suggest
from rlcore.support.plugins import import_object

if TYPE_CHECKING:
    from rlcore.rewards.files import SavedNet

Reward = Callable[[Any, Any, Any, Any], np.ndarray]
"""A reward function, which maps batches of (state, action, next_state, done) to rewards with shape (transitions,)."""
Loader = Callable[..., Reward]
"""A function that is called as `loader(path, env, **options)` and returns a `Reward`."""

_loaders: dict[str, Loader] = {}


def register(name: str, loader: Loader) -> None:
    """Add a reward type, which `load_reward` and the config's `reward.type` can then name.

    `loader(path, env, **options)` must return a function that maps batches of (state, action, next_state, done) to
    rewards with shape (transitions,). Raises KeyError if the name is taken.

    ```python
    register("alive", lambda path, env: lambda state, action, next_state, done: 1.0 - done)
    ```
    """
    if name in _loaders:
        raise KeyError(f"The reward type '{name}' is already registered.")
    _loaders[name] = loader


def load_reward(reward_type: str, path: str | Path, env: Any, **options: Any) -> "CheckedReward":
    """Load the file `path` as a reward function of batches of (state, action, next_state, done).

    The function returns rewards with shape (transitions,). `reward_type` is a registered name or `module:loader`, and
    `options` go to its loader. `env` is any object with an `observation_space` and an `action_space`.

    As in `imitation`, an unknown type raises KeyError, and a net with the wrong wrappers for its type raises TypeError.
    So does an unknown option. A file that cannot be read, or was made for other spaces, raises `InputError`.

    ```python
    reward = load_reward("RewardNet_processed", "reward.safetensors", gymnasium.make("Pendulum-v1"))
    state = np.zeros((5, 3))
    reward(state, np.zeros((5, 1)), state, np.zeros(5, bool))  # shape (5,)
    ```
    """
    if reward_type not in _loaders and ":" not in reward_type:
        raise KeyError(f"Unknown reward type '{reward_type}'. {suggest(reward_type, _loaders)}")
    loader = _loaders.get(reward_type) or import_object(reward_type)
    try:
        inspect.signature(loader).bind(path, env, **options)
    except TypeError as error:
        raise TypeError(f"The reward type {reward_type} {error}.") from None
    return CheckedReward(loader(path, env, **options))


@dataclass(frozen=True)
class CheckedReward:
    """Wraps a reward function, and raises ValueError if its result does not have the shape (transitions,)."""

    function: Reward

    def __call__(self, state: Any, action: Any, next_state: Any, done: Any) -> np.ndarray:
        rewards = np.asarray(self.function(state, action, next_state, done))
        if rewards.shape != (len(done),):
            raise ValueError(f"A reward must have the shape ({len(done)},), but has {rewards.shape}.")
        return rewards


class NetReward:
    """A saved reward net as a function from NumPy batches of (state, action, next_state, done) to rewards."""

    def __init__(
        self,
        path: str | Path,
        env: Any,
        *,
        outermost: tuple[str, ...] = (),
        drop: tuple[str, ...] = (),
        processed: dict[str, Any] | None = None,
    ) -> None:
        """Load the net in `path`, and check it against the spaces of `env`.

        If `outermost` is given, the net's `nets.structure` must begin with one of its entries. The outer wrappers named
        in `drop` are removed. The function returns the raw rewards or, if `processed` holds keyword arguments for
        `RewardNet.processed`, that method's rewards.
        """
        from rlcore.rewards import files, nets  # importing torch takes seconds

        self.saved: SavedNet = files.read_net(path)
        self.saved.require_spaces_of(env)
        self.structure = nets.structure(self.saved.net)
        if outermost and not self.structure.startswith(outermost):
            wanted = " or ".join(f"{start}..." + ")" * start.count("(") for start in outermost)
            raise TypeError(f"This reward type needs a net of the form {wanted}, but {path} is {self.structure}.")
        self.net = next(part for part in nets.nesting(self.saved.net) if nets.stored_name(part) not in drop)
        self.encode = partial(nets.Inputs.encode, self.saved.spaces)
        self._output: Any = self.net if processed is None else lambda inputs: self.net.processed(inputs, **processed)

    def __call__(self, state: Any, action: Any, next_state: Any, done: Any) -> np.ndarray:
        return self._output(self.encode(state, action, next_state, done)).numpy()


def _shaped(path: str, env: Any) -> Reward:
    return NetReward(path, env, outermost=("Shaped(",))


def _unshaped(path: str, env: Any) -> Reward:
    reward = NetReward(path, env, drop=("Shaped",))
    if "Shaped" in reward.structure and not reward.structure.startswith("Shaped"):
        warnings.warn(
            f"{path} is {reward.structure}, so RewardNet_unshaped keeps its shaping, as in imitation. "
            "RewardNet_bare removes every wrapper.",
            stacklevel=3,
        )
    return reward


def _normalized(path: str, env: Any, alpha: float | None = None, update_stats: bool = False) -> Reward:
    return NetReward(path, env, outermost=("Normalized(",), processed={"alpha": alpha, "update_stats": update_stats})


def _unnormalized(path: str, env: Any) -> Reward:
    return NetReward(path, env, drop=("Normalized",))


def _std_added(path: str, env: Any, alpha: float | None = None) -> Reward:
    forms = "AddStd(", "Normalized(AddStd("
    return NetReward(path, env, outermost=forms, drop=("Normalized",), processed={"alpha": alpha})


def _processed(path: str, env: Any, alpha: float | None = None, update_stats: bool = False) -> Reward:
    reward = NetReward(path, env, processed={"alpha": alpha, "update_stats": update_stats})
    if alpha is not None and "AddStd" not in reward.structure:
        raise TypeError(f"`alpha` needs an AddStd wrapper, but {path} is {reward.structure}.")
    return reward


def _bare(path: str, env: Any) -> Reward:
    return NetReward(path, env, drop=("Shaped", "Normalized", "AddStd", "Gail"))


register("RewardNet_shaped", _shaped)
register("RewardNet_unshaped", _unshaped)
register("RewardNet_normalized", _normalized)
register("RewardNet_unnormalized", _unnormalized)
register("RewardNet_std_added", _std_added)
register("RewardNet_processed", _processed)
register("RewardNet_bare", _bare)
register("zero", lambda path, env: lambda state, action, next_state, done: np.zeros(len(done)))
