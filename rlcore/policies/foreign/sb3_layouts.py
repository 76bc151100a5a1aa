"""Converting networks that older releases of Stable-Baselines3 saved to the layout of the installed release."""

import re
from typing import Any

Weights = dict[str, Any]

_LAYER = re.compile(r"mlp_extractor\.(shared_net|policy_net|value_net)\.(\d+)\.(weight|bias)")


def upgraded(settings: dict[str, Any], weights: Weights) -> tuple[dict[str, Any], Weights]:
    """Return keyword arguments and weights with which the installed classes compute what the saved policy did."""
    settings = {key: x for key, x in settings.items() if key != "device" and (key, x) != ("sde_net_arch", None)}
    if "value_net.weight" not in weights:  # only the actor-critic policies have changed
        return settings, weights
    weights = _with_an_extractor_each(_without_shared_layers(weights))
    # `net_arch` has changed its meaning, but the weights show the widths.
    widths = {
        short: [len(x) for key, x in weights.items() if re.fullmatch(rf"mlp_extractor\.{net}\.\d+\.bias", key)]
        for short, net in (("pi", "policy_net"), ("vf", "value_net"))
    }
    return settings | {"net_arch": widths}, weights


def _without_shared_layers(weights: Weights) -> Weights:
    """Give the actor and the critic each a copy of the first layers that they could share before release 1.8."""
    layers = [match for key in weights if (match := _LAYER.fullmatch(key))]
    shared = [match for match in layers if match[1] == "shared_net"]
    result = {key: x for key, x in weights.items() if not _LAYER.fullmatch(key)}
    for net in ("policy_net", "value_net"):
        # A layer has a weight and a bias, and takes two places with its activation.
        for offset, matches in ((0, shared), (len(shared), [match for match in layers if match[1] == net])):
            result |= {f"mlp_extractor.{net}.{int(x[2]) + offset}.{x[3]}": weights[x[0]] for x in matches}
    return result


def _with_an_extractor_each(weights: Weights) -> Weights:
    """Give the actor and the critic each a copy of the features extractor, which was saved only once before release
    1.7.
    """
    once = {key: x for key, x in weights.items() if key.startswith("features_extractor.")}
    return {f"{owner}_{key}": x for owner in ("pi", "vf") for key, x in once.items()} | weights
