"""The text DQN on generated TextWorld games: those that it trained on, and as many others."""

import sys

import numpy as np
from common import markdown, run

import rlcore
from rlcore.policies.actors import Actor
from rlcore.training.checks.check import resolve

EPISODES, SEEDS = 400, 2


class AnyAdmissible(Actor):
    def act(self, view, state, rng):
        return (view.action_mask * (1 + rng.random(view.action_mask.shape))).argmax(1), None


def wins(config, actor, rng=None) -> dict:
    rates = {}
    for name, unseen in (("seen", False), ("unseen", True)):
        env = config.env.model_copy(update={"kwargs": config.env.kwargs | {"unseen": unseen}})
        with config.model_copy(update={"env": env}).simulator() as simulator:
            draw = simulator.context_space.draw_target
            with simulator.collector(16, draw, np.random.default_rng(1)) as collector:
                collector.start(EPISODES)
                collector.finish(actor, rng)
                rates[name] = collector.episodes().successes.mean()
    return rates


def tested(folder) -> dict:
    return wins(folder.read_config(), rlcore.load_policy(folder.path).actor)


def measure() -> str:
    config = resolve(rlcore.load_config("textworld"))[0]
    results = {"Any admissible command, at random": [wins(config, AnyAdmissible(), np.random.default_rng(0))]}
    for name, changes in {
        "LSTM, admissible list": {},
        "Word counts, admissible list": {"learner.encoder": "words"},
        "LSTM, verb and object": {"env.kwargs.commands": "verb-object"},
    }.items():
        print(name, file=sys.stderr, flush=True)
        results[name] = [run("textworld", seed, changes, tested) for seed in range(SEEDS)]
    return markdown(
        [
            {"Player": name}
            | {f"Wins on {key} games": ", ".join(f"{x[key]:.0%}" for x in runs) for key in ("seen", "unseen")}
            | {"Most CPU seconds": f"{max(x.get('seconds', 0) for x in runs):.0f}"}
            for name, runs in results.items()
        ]
    )
