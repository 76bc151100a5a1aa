"""The note and tags that a user attaches to a run, a study or a fit in order to find it again."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from rlcore.errors import InputError
from rlcore.support.files import write_json
from rlcore.support.secrets import refuse_secret_labels

FILE = "labels.json"
RESERVED = ("mlflow.", "prefect.", "rlcore.", "changed.")
LONGEST_NOTE, LONGEST_KEY = 5000, 200


@dataclass(frozen=True)
class Labels:
    """A free-text note and key-value tags, stored as labels.json in an output folder and copied to MLflow."""

    note: str | None = None
    tags: dict[str, str] = field(default_factory=dict)

    @classmethod
    def typed(cls, note: str | None, tags: Iterable[str] | None) -> Self:
        """Return the labels for `--note` and `--tag` as the user typed them. Each tag is `key=value` or a single word.

        Raises InputError for a reserved key, for text that is too long, or for text that seems to hold a secret.
        """
        pairs = {key.strip(): value.strip() for key, _, value in (tag.partition("=") for tag in tags or ())}
        for key in pairs:
            if not 0 < len(key) <= LONGEST_KEY or key.startswith(RESERVED):
                raise InputError(
                    f"--tag: expected a word or key=value, where the key has 1 to {LONGEST_KEY} characters and does "
                    f"not begin with {', '.join(RESERVED)}"
                )
        if max(map(len, [note or "", *pairs.values()])) > LONGEST_NOTE:
            raise InputError(f"--note and --tag take at most {LONGEST_NOTE:,} characters.")
        refuse_secret_labels(note, pairs)
        return cls(note, pairs)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Return the labels stored in `folder`, which are empty if it has no labels.json."""
        if not (folder / FILE).exists():
            return cls()
        try:
            data = json.loads((folder / FILE).read_bytes())
            note, tags = data.get("note"), {key: str(value) for key, value in data.get("tags", {}).items()}
        except (ValueError, AttributeError) as error:
            raise InputError(f'{folder / FILE} must be JSON, as in {{"note": "...", "tags": {{}}}}.') from error
        return cls(None if note is None else str(note), tags)

    def add_to(self, folder: Path) -> None:
        """Merge these labels into those stored in `folder`. A new note replaces the old one, as does a tag of the same
        key.
        """
        if self.note is not None or self.tags:
            refuse_secret_labels(self.note, self.tags)
            earlier = self.read(folder)
            note = earlier.note if self.note is None else self.note
            write_json(folder / FILE, asdict(Labels(note, earlier.tags | self.tags)), is_state=True)

    def for_mlflow(self) -> dict[str, str]:
        """Return the labels as MLflow tags, with the note as the run's description."""
        return self.tags | ({} if self.note is None else {"mlflow.note.content": self.note})

    def tag_texts(self) -> list[str]:
        """Return each tag as the user would type it: `key=value`, or the key alone."""
        return [f"{key}={value}" if value else key for key, value in self.tags.items()]

    def lines(self) -> list[str]:
        """Return up to two lines for a report: the note, and the tags."""
        return [text for text in (self.note, ", ".join(self.tag_texts())) if text]


def own_tags(tags: Mapping[str, str] | None) -> dict[str, str]:
    """Return the user's own tags as strings, leaving out those whose prefix MLflow, Prefect or rlcore reserves."""
    if not isinstance(tags or {}, Mapping):
        raise InputError(f'tags: expected a dict, as in {{"robot": "rig"}}, not {tags!r}.')
    return {key: str(value) for key, value in (tags or {}).items() if not key.startswith(RESERVED)}
