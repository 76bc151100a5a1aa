import json
import sys
from pathlib import Path

import pytest
from helpers import SLIDER

import rlcore

ENV = """
import toys, gymnasium
from {helper} import PAY
class Paid(toys.Steady):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, PAY + 1e-9 * reward, *rest
gymnasium.register("{name}-v0", Paid)
"""


def project(folder, pay, module, env_id):
    helper = f"{module}_settings"
    for name, text in {module: ENV.format(helper=helper, name=module.replace(".", "")), helper: f"PAY = {pay}"}.items():
        path = Path(folder, *name.split(".")).with_suffix(".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    task = {"env": env_id, "parameters": {"pay": {"range": [1, 2]}}, "iterations": 1, "steps_per_iteration": 40}
    Path(folder, "c.yaml").write_text(json.dumps(SLIDER | task))
    return rlcore.load_config(f"{folder}/c.yaml")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize(("module", "name"), [("one", "Paid"), ("machines.two", "Paid"), ("three", "three-v0")])
def test_each_config_gets_the_modules_beside_it(module, name):
    configs = [project(folder, pay, module, f"{module}:{name}") for folder, pay in (("a", 1), ("b", 100))]
    results = [rlcore.run(config, f"run{number}", track=False) for number, config in enumerate(configs)]
    results.append(rlcore.resume("run0", {"iterations": 2}, track=False))
    assert [result["target_return"] for result in results] == pytest.approx([5, 500, 5])


def test_a_module_that_hides_the_configs_own_is_refused(monkeypatch):
    project("elsewhere", 1, "four", "four:Paid")
    monkeypatch.setattr(sys, "path", [str(Path("elsewhere").resolve()), *(x for x in sys.path if "elsewhere" not in x)])
    Path("mine").mkdir()
    Path("mine/four.py").write_text("from toys import Steady as Paid")
    Path("mine/c.yaml").write_text(Path("elsewhere/c.yaml").read_text())
    monkeypatch.setattr("rlcore.support.own_modules._added", set())
    with pytest.raises(rlcore.InputError, match=r"elsewhere/four\.py, which hides .*mine/four\.py"):
        rlcore.run("mine/c.yaml", "run", track=False)
