"""The public surface as plain data. Run under release ec1baf7, this printed tests/data/format_1/surface.json."""

import dataclasses
import inspect
import json
import pkgutil
from importlib import import_module

import typer

PACKAGES = ("rlcore", "rlcore.curricula", "rlcore.learners", "rlcore.rewards")
FLOWS = (
    *("rlcore_flows.training:train", "rlcore_flows.studies:compare", "rlcore_flows.studies:sweep"),
    *("rlcore_flows.evaluation:evaluate", "rlcore_flows.rewards:validate_rewards"),
)
OTHERS = (
    *("rlcore.curricula.spdr:solve", "rlcore.envs.spaces:ActionMap", "rlcore.learners.zero_order:Decision"),
    *(f"rlcore.stages:{name}" for name in ("Stages", "train", "sample", "solve", "evaluate")),
    *("rlcore.envs.point_mass:PointMassEnv", "rlcore.envs.home_world:HomeWorld"),
    *("rlcore.tracking.model:_load_pyfunc", "rlcore_flows.cli:main"),
)


def arguments(function):
    """Each argument's name, with * if it is keyword-only and = if it may be left out."""
    found = inspect.signature(function).parameters.values()
    return [
        "*" * (x.kind == x.KEYWORD_ONLY) + x.name + "=" * (x.default is not x.empty or x.kind == x.VAR_KEYWORD)
        for x in found
    ]


def callables():
    names = [f"{package}:{name}" for package in PACKAGES for name in import_module(package).__all__]
    found = {}
    for name in (*names, *OTHERS):
        subject = pkgutil.resolve_name(name)
        is_plain = callable(subject) and not hasattr(subject, "model_fields") and "Error" not in name
        found[name] = arguments(subject) if is_plain else []
        if name.endswith((":Learner", ":Curriculum", ":Budget", ":Gaussian", ":ActionMap")):
            methods = {key: x for key, x in inspect.getmembers(subject, inspect.isfunction) if key[0] != "_"}
            found |= {f"{name}.{key}": arguments(method) for key, method in methods.items()}
    flows = {name: pkgutil.resolve_name(name) for name in FLOWS}
    found |= {f"{name} as {flow.name}": arguments(flow.fn) for name, flow in flows.items()}
    (request, _) = inspect.get_annotations(flows[FLOWS[3]].fn)["request"].__args__
    return found | {"Request": [field.name for field in dataclasses.fields(request)]}


def commands(group=None):
    from rlcore_flows.cli import app

    found = {}
    for name, command in (group or typer.main.get_command(app)).commands.items():
        found[name] = sorted(flag for x in command.params for flag in (*x.opts, *x.secondary_opts))
        if hasattr(command, "commands"):
            found |= {f"{name} {inner}": flags for inner, flags in commands(command).items()}
    return found


def config_keys():
    import rlcore

    def keys(data, prefix=""):
        nested = [key for name, x in data.items() if isinstance(x, dict) for key in keys(x, f"{prefix}{name}.")]
        return [*(prefix + name for name in data), *nested]

    normal = {"mean": 1, "std": 1}
    task = {"env": "Pendulum-v1", "parameters": {"m": {"start": normal, "target": normal}}, "reward": {"path": "net"}}
    found = {"any": sorted(keys(rlcore.load_config(task | {"curriculum": "nominal"}).model_dump()))}
    for section, kinds in {
        "curriculum": ("spdr", "doraemon", "adr", "nominal", "target", "uniform"),
        "learner": ("ppo", "reinforce", "zero-order", "dqn", "sb3"),
    }.items():
        found |= {kind: sorted(rlcore.load_config(task | {section: kind}).model_dump()[section]) for kind in kinds}
    return found


if __name__ == "__main__":
    print(json.dumps({"callables": callables(), "commands": commands(), "config": config_keys()}, indent=1))
