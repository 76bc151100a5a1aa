"""The options that several commands share, and the way in which a command calls its Prefect flow."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlcore.errors import InputError

if TYPE_CHECKING:
    from rlcore_flows.servers.choice import PrefectServer

Config = Annotated[str, typer.Argument(metavar="CONFIG", help="A preset's name or a YAML file.")]
RunDir = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The output folder. Default: a new folder under runs/.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting of the config. May be repeated."),
]
RequireSuccess = Annotated[
    float | None,
    typer.Option(metavar="RATE", help="Fail unless the policy reaches this success rate, with 95% confidence."),
]
Promote = Annotated[
    str | None,
    typer.Option(
        metavar="MODEL@ALIAS",
        help="Move this MLflow alias to the run if it passes and is no worse than the alias's current run.",
    ),
]
Note = Annotated[
    str | None, typer.Option(metavar="TEXT", help="A short description, shown by `rlcore runs` and MLflow.")
]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="KEY[=VALUE]", help="A label to filter by later. May be repeated.")
]
SavedCode = Annotated[
    bool,
    typer.Option(
        "--saved-code", help="Use the copy of your code that the run folder holds. Only do so for a run that you trust."
    ),
]
Dask = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")]
NoPrefect = Annotated[
    bool,
    typer.Option("--no-prefect", help="Run without Prefect, which starts faster but does not retry after a crash."),
]


def given_flags(context: typer.Context, names: Collection[str]) -> list[str]:
    """Return the flags of those parameters in `names` that the user typed, as opposed to leaving at their defaults."""
    return [
        parameter.opts[0]
        for parameter in context.command.params
        if parameter.name in names
        and getattr(context.get_parameter_source(parameter.name), "name", "") == "COMMANDLINE"
    ]


def refuse_given(context: typer.Context, names: Collection[str], when: str) -> None:
    """Raise InputError, saying that the flag has no effect `when`, if the user typed one for these parameters."""
    if flags := given_flags(context, names):
        raise InputError(f"{flags[0]} has no effect {when}.")


class FlowCaller:
    """A function that runs a flow of the module `rlcore_flows.<module>` by its name, once the server answers."""

    def __init__(self, module: str, server: "PrefectServer") -> None:
        self._module, self._server = module, server

    def __call__(self, name: str, /, **parameters: Any) -> Any:
        from rlcore.tracking.store import import_mlflow
        from rlcore_flows.bookkeeping import call

        chosen = getattr(import_module(f"rlcore_flows.{self._module}"), name)
        import_mlflow()
        self._server.wait()
        return call(chosen, **parameters)


@contextmanager
def flows(module: str, *, enabled: bool = True) -> Iterator[Any]:
    """Yield a `FlowCaller` for the flows in `module`, with a Prefect server running. Yield None if not `enabled`.

    The local server starts in the background, so the command can check its input meanwhile.
    """
    if not enabled:
        yield None
        return
    from rlcore_flows.servers.choice import prefect_server

    with prefect_server() as server:
        if not server.local:
            server.wait()  # one that does not answer is refused before any folder is made
        yield FlowCaller(module, server)


def code_of_run(run: Path, saved: bool) -> AbstractContextManager[None]:
    """Return the context in which to use the code of `run`, if that is a run folder. `saved` is --saved-code."""
    from rlcore.runs.folder import RunFolder
    from rlcore.runs.hand_over import code_of

    return code_of(folder, saved) if (folder := RunFolder(run)).exists or saved else nullcontext()
