"""Ready configs. Each file's first line is a comment that says what it is."""

from pathlib import Path

_FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def find(name: str) -> Path | None:
    name = name.strip().lower().replace("_", "-")
    return _FOLDER / f"{name}.yaml" if name in names() else None


def descriptions() -> dict[str, str]:
    texts = {name: (_FOLDER / f"{name}.yaml").read_text(encoding="utf-8") for name in names()}
    return {name: text.partition("\n")[0].removeprefix("# ") for name, text in texts.items()}
