"""The built-in configs, which any command accepts by name in place of a file.

Each is a YAML file in this folder, whose first line is a comment that describes it.
"""

from pathlib import Path

_FOLDER = Path(__file__).parent


def names() -> list[str]:
    """Return the names of all presets, sorted."""
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def find(name: str) -> Path | None:
    """Return the YAML file of the preset `name`, or None. Letter case is ignored, and `_` matches `-`."""
    name = name.strip().lower().replace("_", "-")
    return _FOLDER / f"{name}.yaml" if name in names() else None


def descriptions() -> dict[str, str]:
    """Return each preset's one-line description, by name."""
    texts = {name: (_FOLDER / f"{name}.yaml").read_text(encoding="utf-8") for name in names()}
    return {name: text.partition("\n")[0].removeprefix("# ") for name, text in texts.items()}
