"""Arguments and steps that several commands have."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlcore.errors import InputError

if TYPE_CHECKING:
    from rlcore_flows.servers.choice import PrefectServer

Config = Annotated[str, typer.Argument(metavar="CONFIG", help="A preset's name or a YAML file.")]
RunDir = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. Default: a new folder under runs/.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated.")
]
RequireSuccess = Annotated[
    float | None, typer.Option(metavar="RATE", help="Fail unless this success rate is shown with 95% confidence.")
]
Promote = Annotated[
    str | None,
    typer.Option(metavar="MODEL@ALIAS", help="Move this MLflow alias to the run if it passes and is no worse."),
]
Note = Annotated[str | None, typer.Option(metavar="TEXT", help="A few words to find it by.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", metavar="KEY[=VALUE]", help="A label. May be repeated.")]
SavedCode = Annotated[
    bool, typer.Option("--saved-code", help="Run the folder's own copy of your code. Only for a run that you trust.")
]
NoPrefect = Annotated[
    bool,
    typer.Option("--no-prefect", help="Leave Prefect out: a faster start, and no retries after a crash."),
]


def given_flags(context: typer.Context, names: Collection[str]) -> list[str]:
    """The flags, among those of these parameters, that were typed on the command line."""
    return [
        parameter.opts[0]
        for parameter in context.command.params
        if parameter.name in names
        and getattr(context.get_parameter_source(parameter.name), "name", "") == "COMMANDLINE"
    ]


def refuse_given(context: typer.Context, names: Collection[str], when: str) -> None:
    if flags := given_flags(context, names):
        raise InputError(f"{flags[0]} has no effect {when}.")


class FlowCaller:
    """Calls one of a module's flows by name."""

    def __init__(self, module: str, server: "PrefectServer") -> None:
        self._module, self.is_ready = module, server.readiness().is_set
        self._server = server

    def __call__(self, name: str, /, **parameters: Any) -> Any:
        from rlcore.tracking.store import import_mlflow
        from rlcore_flows.bookkeeping import call

        chosen = getattr(import_module(f"rlcore_flows.{self._module}"), name)
        import_mlflow()
        self._server.wait()
        return call(chosen, **parameters)


@contextmanager
def flows(module: str, *, enabled: bool = True) -> Iterator[Any]:
    """Start Prefect's server, and give a `FlowCaller`.

    The local server starts in the background, so the caller can check its input meanwhile.
    """
    if not enabled:
        yield None
        return
    from rlcore_flows.servers.choice import prefect_server

    with prefect_server() as server:
        if not server.local:
            server.wait()  # one that does not answer is refused before any folder is made
        yield FlowCaller(module, server)
