"""MkDocs hooks that give the site the layout of the repository, so that a relative link works in both places."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

OUTSIDE_DOCS = ("README.md", "CHANGELOG.md", "mlflow/README.md", "examples/*.*", "examples/*/*.*")
"""Patterns of the files that the manual links to outside docs/."""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Move the manual's files under docs/ in the site, and add the files outside docs/. README.md is the home page."""
    docs = Path(config.docs_dir)
    root = docs.parent
    paths = [path for pattern in OUTSIDE_DOCS for path in root.glob(pattern) if path.is_file()]
    for file in [file for file in files if file.src_dir == config.docs_dir]:
        files.remove(file)
        if file.inclusion.is_included():
            paths.append(docs / file.src_uri)
    for path in paths:
        uri = path.relative_to(root).as_posix()
        files.append(
            File(uri, str(root), config.site_dir, config.use_directory_urls, inclusion=InclusionLevel.INCLUDED)
        )
    return files
