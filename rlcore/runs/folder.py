"""`RunFolder`, the interface to everything that one training run stores on disk.

The folder is the source of truth, and MLflow only mirrors it. docs/run-folder.md describes the files.
"""

import hashlib
import json
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config.run_config import RunConfig, build_config, flatten_keys
from rlcore.curricula import Curriculum
from rlcore.envs.spaces import space_from_json, space_to_json
from rlcore.errors import InputError
from rlcore.learners import Learner
from rlcore.policies.observer import Observer, Spaces
from rlcore.runs.code import CodeRecord
from rlcore.runs.code_snapshot import CodeSnapshot
from rlcore.runs.copies import InputFile, require_intact_inputs
from rlcore.runs.journal import Journal, Position, learner_arrays
from rlcore.runs.manifests import kind_of
from rlcore.runs.migrate import FORMAT
from rlcore.runs.migrate.adoption import adopt
from rlcore.runs.migrate.configs import action_space, upgraded
from rlcore.runs.output import require_room
from rlcore.runs.stored_config import aligned
from rlcore.runs.trust import is_trusted, require_harmless
from rlcore.support.files import write_atomically, write_json, write_new
from rlcore.support.folder_lock import is_locked, locked
from rlcore.support.own_modules import prefer_if_importable
from rlcore.support.secrets import is_same_setting
from rlcore.support.seeds import stage_rng
from rlcore.support.settings import Fixed, Initial
from rlcore.support.tensor_file import Arrays, DamagedFileError, read_tensors
from rlcore.support.written import begin_record, is_written, remove_written
from rlcore.support.yaml_file import Document, dump_yaml, read_yaml

_OWN_NAMES = (
    *("config.yaml", "history.jsonl", "summary.json"),
    *("checkpoints", "best", "attempts", "replay", "reward-validation", "evaluation", "findings", "plots"),
)
"""The files and folders that a run writes, besides those listed in `manifests.KINDS`."""

saved_code_in_use: dict[Path, tuple[Path, dict[str, str]]] = {}
"""The runs that are now using their own copy of the user's code, as with `--saved-code`, by path.

Each value holds the folder of that copy, and a mapping from the paths in the environment's arguments to their copies.
"""


class RunFolder:
    """The folder of one training run: its config, checkpoints, history and copies of its inputs.

    Making the object reads nothing, and the folder need not exist yet.

    ```python
    folder = RunFolder("runs/pendulum")
    config = folder.read_config()
    returns = [record["metrics"]["train/return"] for record in folder.journal.history()]
    ```
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self.journal, self.code = Journal(self.path), CodeRecord(self.path)
        self.reward_net = self.path / "inputs" / "reward-net"
        self.target_samples = self.path / "inputs" / "target.csv"
        self.failure_samples = self.path / "inputs" / "failures.csv"
        self.warm_start = self.path / "inputs" / "warm-start.safetensors"

    @property
    def exists(self) -> bool:
        """Whether the folder holds a run, which it does once run.json has been written."""
        return (self.path / "run.json").is_file()

    def refuse_if_taken(self) -> None:
        """Raise InputError if the folder holds a run, other output, or a file that a new run would overwrite."""
        if self.exists:
            raise InputError(
                f"{self.path} already holds a run. Continue it with `rlcore resume`, or choose another --out."
            )
        require_room(self.path, "run")
        for name in _OWN_NAMES:
            if (self.path / name).exists():
                raise InputError(f"{self.path} has a {name} that a run would overwrite. Choose another --out.")

    def create(
        self,
        config: RunConfig,
        spaces: Spaces,
        inputs: Mapping[Path, InputFile],
        random_return: float,
        code: CodeSnapshot,
    ) -> None:
        """Start a new run in this folder, with copies of its input files and of the user's code.

        `inputs` maps paths inside the folder to their content. `random_return` is the mean return of a random policy,
        which reports use as a baseline. The run exists once run.json has been written, which is atomic, and an error
        before that removes what was written.
        """
        manifest = {
            "format": FORMAT,
            "id": uuid.uuid4().hex,
            "folder": str(self.path),
            "created": time.time(),
            "config_folder": config.folder,
            "observation_space": space_to_json(spaces.observation),
            "critic_space": spaces.critic and space_to_json(spaces.critic),
            "action_space": space_to_json(spaces.action),
            "random_return": random_return,
            "inputs": {path.name: hashlib.sha256(file.content).hexdigest() for path, file in inputs.items()},
            "config": config.data(),
        }
        try:
            begin_record(self.path)
            with locked(self.path), self._whole_or_not_at_all():
                self.refuse_if_taken()
                for path, (content, mode) in inputs.items():
                    if not (path.is_file() and path.read_bytes() == content):  # it may be the very file named
                        write_atomically(path, content, mode=mode)
                self.code.record(code, config.folder, 0)
                write_json(self.path / "run.json", manifest)
                self.write_config(config)
        except (PermissionError, FileExistsError, NotADirectoryError) as error:
            raise InputError(f"Cannot write to {self.path} ({error.strerror}). Choose another --out.") from error

    @contextmanager
    def _whole_or_not_at_all(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if not (self.path / "run.json").exists() and not kind_of(self.path):
                remove_written(self.path)
            raise

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The content of run.json: the run's format version, id, spaces and first config.

        Raises InputError if the folder holds no run, or one of a newer format than this rlcore reads.
        """
        path = self.path / "run.json"
        if not self.exists:
            raise InputError(f"{self.path} holds no run (it has no run.json). Start one with `rlcore train`.")
        try:
            manifest = json.loads(path.read_bytes())
            version, _ = int(manifest["format"]), manifest["config"]
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedFileError(f"{path} is damaged ({error}). Restore it from MLflow's artifacts.") from error
        if version > FORMAT:
            raise InputError(f"{self.path} has format {version}; this rlcore reads up to {FORMAT}. Upgrade rlcore.")
        return manifest

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Lock the folder for a `with` block, or raise InputError if another process is writing to it."""
        _ = self.manifest  # refuses a folder that holds no run
        adopt(self.path)
        with locked(self.path):
            yield

    def is_busy(self) -> bool:
        """Return whether some process holds the folder's lock, as one does while it trains the run."""
        return is_locked(self.path)

    def read_config(self, changes: Mapping[str, Any] | None = None, *, trusted: bool = True) -> RunConfig:
        """Return the run's current config, from config.yaml, with `changes` applied by dotted key.

        By default the config is prepared for running the user's code. The folder of the run's original config file
        becomes importable, provided that the run was made here or has been trusted; any other run may only name
        harmless code (see `rlcore.runs.trust`). With `trusted=False`, no folder is made importable and these checks are
        skipped, as loading a policy needs.
        """
        path, first, folder = self.path / "config.yaml", self.manifest["config"], self.manifest["config_folder"]
        if trusted:
            require_intact_inputs(self.path, self.manifest)
        if trusted and self.path not in saved_code_in_use and not is_trusted(self.path, self.manifest):
            trusted = False
            prefer_if_importable(folder)
            require_harmless(self.path, self.manifest)
        elif not trusted and self.path not in saved_code_in_use:
            prefer_if_importable(folder)
        document = read_yaml(path) if path.exists() else Document(first, "run.json")
        data = aligned(document.data, first)
        if trusted and self.path in saved_code_in_use and isinstance(data, dict):
            (root, copies), source = saved_code_in_use[self.path], data.pop("import_from", None)
            config = self._build(replace(document, data=data), str(root), changes or {})
            config = config.with_derived(import_from=source, env=config.env.reading(copies))
        else:
            config = self._build(replace(document, data=data), folder if trusted else None, changes or {})
        return config.with_parameters(aligned(config.parameters, first["parameters"]))

    def _build(self, document: Document, folder: str | None, changes: Mapping[str, Any]) -> RunConfig:
        document = replace(document, data=upgraded(document.data, self.manifest["format"]))
        return build_config(document, folder, changes, self.target_samples)

    @cached_property
    def first_config(self) -> RunConfig:
        """The config that the run began with, from run.json."""
        return self._build(Document(self.manifest["config"], "run.json"), None, {})

    def differences(self, config: RunConfig) -> dict[str, Any]:
        """Return the settings of `config` that differ from those that the run began with, by dotted key."""
        before, after = flatten_keys(self.first_config.data()), flatten_keys(config.data())
        return {
            key: after.get(key) for key in before | after if not is_same_setting(key, before.get(key), after.get(key))
        }

    def changed_settings(self, config: RunConfig) -> dict[str, Any]:
        """Return `differences(config)`, or raise InputError if one of those settings cannot change once a run has
        begun.
        """
        changed = self.differences(config)
        waivers = {f"parameters.{name}.check" for name in config.parameters}  # which change no episode
        for key in sorted(changed.keys() - waivers, key=lambda key: (not key.endswith(".kind"), key)):
            if self.first_config.has_role(key, Fixed) or key == "reward":
                raise InputError(f"{key} cannot change once a run has begun. Start a new run instead.")
            if self.first_config.has_role(key, Initial):
                raise InputError(
                    f"{key} only acts when a run begins, so it cannot change now. Start a new run instead."
                )
        return changed

    def write_config(self, config: RunConfig) -> None:
        """Write `config` to config.yaml. A file that the user has edited is left alone if it already means the same."""
        path = self.path / "config.yaml"
        with suppress(InputError):  # an override may have mended an edit that does not load
            if path.exists() and not is_written(path) and self.read_config().data() == config.data():
                return
        write_atomically(path, dump_yaml(config.data()), is_state=True)

    def write_export(self, path: Path, content: bytes | str, *, is_default: bool) -> None:
        """Write an exported policy to `path`.

        An export at a default path inside the run folder belongs to the run, and is replaced and removed with it. An
        export at any other path belongs to the user, and must not exist yet.
        """
        if is_default:
            adopt(self.path)
            write_atomically(path.resolve(), content)
        else:
            write_new(path, content)

    def observer(self, config: RunConfig) -> Observer:
        """Return the `Observer` that builds the policy's inputs, from the stored spaces and without making the
        environment.
        """
        observation, action = space_from_json(self.manifest["observation_space"]), action_space(self.manifest)
        critic = self.manifest.get("critic_space")
        return Observer(
            config.observation, observation, action, config.context_space(), critic and space_from_json(critic)
        )

    def learner(self, config: RunConfig, weights: Path | None, rng: np.random.Generator | None = None) -> Learner:
        """Return the run's learner, loaded from the file `weights`.

        Without `weights` the learner is loaded from the run's warm start or, if it has none, newly initialised from
        `rng`.
        """
        weights = weights or (self.warm_start if config.warm_start else None)
        return load_learner(config, self.observer(config).spaces, weights, rng)

    def curriculum(self, config: RunConfig, position: Position | None = None) -> Curriculum:
        """Return the run's curriculum in its state at `position`, which defaults to the newest checkpoint's."""
        curriculum, state = config.new_curriculum(), (position or self.journal.latest()[1]).curriculum
        if state is not None:
            curriculum.load(state)
        return curriculum

    def read_summary(self) -> dict[str, Any]:
        """Return the content of summary.json, or an empty dict if the file is missing or unreadable."""
        try:
            return json.loads((self.path / "summary.json").read_bytes())
        except (OSError, ValueError):
            return {}


def load_learner(
    config: RunConfig, spaces: Spaces, weights: Path | Arrays | None, rng: np.random.Generator | None = None
) -> Learner:
    # Read first: building a learner can take seconds, in which a run under way drops this checkpoint.
    saved = weights if isinstance(weights, dict) else read_tensors(weights)[0] if weights else {}
    arrays = learner_arrays(saved)
    learner = config.learner_class()(
        config.learner.with_variables(), spaces, rng or stage_rng(config.seed, "initialise")
    )
    if weights:
        try:
            learner.load(arrays)
        except (KeyError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{weights if isinstance(weights, Path) else 'It'} does not fit this learner and these spaces "
                f"({error}). Use the network settings that it was trained with."
            ) from error
    return learner
