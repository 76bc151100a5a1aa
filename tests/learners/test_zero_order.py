import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, MultiDiscrete
from helpers import bits, config, train

from rlcore import InputError
from rlcore.learners.episodic import Played
from rlcore.learners.zero_order import Decision, ZeroOrder, ZeroOrderConfig, decide
from rlcore.policies.observer import Spaces

SPACES = Spaces(Box(0, 1, (2,)), MultiDiscrete([2, 3]), 2, 2)


def learner(**options):
    return ZeroOrder(ZeroOrderConfig(kind="zero-order", **options), SPACES, np.random.default_rng(0))


@pytest.mark.parametrize("value_weight", [0, 0.3])
@pytest.mark.parametrize(("returns", "to_come"), [("average", [2, 3, 5]), ("sum", [4, 3, 5])])
def test_an_update_by_hand(returns, to_come, value_weight):
    options = {"optimiser": "sgd", "learning_rate": 0.1, "episodes_per_update": 2, "model": "toys:shared_scorer"}
    subject = learner(returns=returns, value_weight=value_weight, **options)
    before, noise = subject.save(), subject.draw_noise(np.random.default_rng(0))
    inputs, chosen = np.float32([[1, 0], [0.5, -1], [2, 1]]), np.array([[0, 2], [1, 2], [1, 0]])
    w, by_w, by_bias = before["policy.weights"], np.zeros(3), np.zeros((5, 3))
    for x, picks, target, episode in zip(inputs, chosen, to_come, [0, 0, 1], strict=True):
        features = (before["policy.embed.weight"] @ x + before["policy.embed.bias"]).reshape(5, 3)
        for rows, pick in zip((range(2), range(2, 5)), picks, strict=True):
            surprise = target - features[rows].mean() * bool(value_weight)
            g = surprise * noise[0][episode].numpy()
            by_w += g
            by_bias[rows[pick]] += g * np.sign(w * features[rows[pick]])
            by_bias[rows] += 2 * value_weight * surprise / features[rows].size
    subject.update(Played([inputs, chosen], [np.array([1.0, 3]), np.array([5.0])]), noise)
    after = subject.save()
    assert after["policy.weights"] == pytest.approx(w + 0.1 * by_w / 2, abs=1e-5)
    assert after["policy.embed.bias"] == pytest.approx(
        before["policy.embed.bias"] + 0.1 * by_bias.ravel() / 2, abs=1e-5
    )


def test_noise_lies_on_the_sphere_and_pairs_are_opposite():
    plain, paired = (
        learner(antithetic=flag, embedding=5).draw_noise(np.random.default_rng(0)) for flag in (False, True)
    )
    assert plain.keys() == {0, 1}
    assert plain[1].shape == (10, 5)
    assert plain[0].norm(dim=1).tolist() == pytest.approx([1] * 10)
    assert torch.equal(paired[1][::2], -paired[1][1::2])
    assert not torch.equal(plain[1][::2], -plain[1][1::2])
    with pytest.raises(InputError, match="even"):
        config(learner={"kind": "zero-order", "antithetic": True, "episodes_per_update": 3})


def test_deciding_obeys_noise_and_both_masks():
    decision = Decision(torch.eye(3)[None], torch.tensor([3.0, 2, 1]), 0)
    assert [x.tolist() for x in decide(decision, 0.0, None)] == [[0], [[3, 2, 1]]]
    assert decide(decision, torch.tensor([[0, 1.5, 0]]), None)[0] == 1
    masked = decision._replace(mask=torch.tensor([[False, True, True]]))
    assert decide(masked, 0.0, torch.tensor([[True, False, True]]))[0] == 2


def test_delta_and_the_schedule_change_the_result():
    task = {"env": "toys:Match", "parameters": {"pay": {"range": [1, 2]}}, "curriculum": "nominal", "iterations": 1}
    for index, options in enumerate([{}, {"delta": 1e-5}, {"learning_rate_schedule": "linear"}]):
        train(out=f"run{index}", learner={"kind": "zero-order"} | options, **task)
    assert len({bits(f"run{index}")[0] for index in range(3)}) == 3


def test_a_model_of_the_wrong_shape_is_refused():
    with pytest.raises(InputError, match=r"learner\.model"):
        learner(model="toys:narrow_net")
