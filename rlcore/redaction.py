"""Finds secrets, such as passwords and tokens, and removes them from text that rlcore prints, stores or sends.

A secret is recognised by its value if an environment variable holds it. Any other secret is recognised by its form: the
name it is assigned to (`password=...`), its position in a URL, or its issuer's prefix (`ghp_...`).
"""

import html
import json
import os
import re
from functools import lru_cache
from urllib.parse import quote

HIDDEN = "***"
SHORTEST = 6
"""The minimum length of a secret. Shorter values would also match ordinary text."""

_SECRET_WORDS = (
    r"pass(?:word|wd|phrase|code)|secrets?|credentials?|authorization"
    r"|(?<!pad_)(?<!bos_)(?<!eos_)(?<!unk_)(?<!sep_)(?<!cls_)(?<!mask_)(?<!stop_)token"
    r"|(?:api|access|secret|private|licen[cs]e|auth|account)[_-]?key|auth_string"
)
_SECRET_NAME = re.compile(rf"(?i).*(?:{_SECRET_WORDS}|(?<![a-z])(?:auth|cookies?|pw))")
_DOUBTFUL_WORDS = "key|pass|pwd|login|licen[cs]e|session|signature"
_DOUBTFUL_NAME = re.compile(rf"(?i).*(?:{_DOUBTFUL_WORDS})")
_IMAGE = re.compile(r"(data:image/png;base64,[\w+/=]+)")
_UNREFERRED = r"(?!\$\{|\*\*\*)"

_USER = re.compile(r"(?<=://)(?![^/\s]*\$\{env:\w+\}@)[^/\s]*@")
# In each pattern, the last group that matches is the secret.
_IN_ANY_TEXT = [
    re.compile(pattern)
    for pattern in (
        rf"://[^/\s:]*:{_UNREFERRED}([^/\s]+)@|https?://{_UNREFERRED}([^/\s:]+)@",
        rf"(?i)[?&;](?:[\w-]*(?:{_SECRET_WORDS})|(?:[\w-]*[_-])?(?:key|sig|signature|auth|pwd))="
        rf"{_UNREFERRED}([^&\s'\"<]+)",
        rf"""(?i)(?:{_SECRET_WORDS})['"]?\]?(?:: ?str)? *[=:] *(['"]){_UNREFERRED}([^'"\s]{{{SHORTEST},}})\1""",
        r"\b(?:Bearer|Basic) ((?=[\w.~+/=-]{0,40}\d)[\w.~+/=-]{8,})",
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|$))",
        r"(?<![\w+/-])((?:gh[opsu]_|github_pat_|glpat-|hf_|pn[ub]_|sk-|xox[bp]-)(?=[\w-]*\d)[\w-]{20,}|AKIA[A-Z0-9]{16}\b)",
    )
]
# In source code, an unquoted `token=abc` refers to a variable, so these forms count only in other text.
_OUTSIDE_PROGRAMS = re.compile(
    rf"(?i)(?:{_SECRET_WORDS})(?:=|(?: = |: )(?=[^\s'\"<,;]*\d)){_UNREFERRED}([^\s'\"<&,;()]{{{SHORTEST},}})"
)
_IN_PROGRAMS = re.compile(
    rf"""(?i)(?:{_DOUBTFUL_WORDS})['"]?\]? *[=:] *(['"])((?=(?:[\w+=-]*?\d){{3}})[\w+=-]{{12,}})\1"""
)

_variables: set[str] = set()
"""The names of the environment variables that a config refers to. Their values are treated as secrets."""
_literals: set[str] = set()
"""Secret values that were found in plain text in a stored run."""


def hide_variable(name: str) -> None:
    """Treat the value of the environment variable `name` as a secret for the rest of this process."""
    _variables.add(name)


def hide_value(value: str) -> None:
    """Treat `value` as a secret for the rest of this process."""
    _literals.add(value)


def is_secret_name(name: str) -> bool:
    """Return whether a key or variable called `name`, such as `api_key` or `password`, usually holds a secret."""
    return bool(_SECRET_NAME.fullmatch(name))


def is_named_secret(name: str, value: str) -> bool:
    """Return whether `value`, stored under the key or variable `name`, is a secret.

    An ambiguous name such as `key` or `session` counts only if the value looks random.
    """
    if not value or re.fullmatch(r"[\w./~-]+\.(json|ya?ml|toml|txt|pem|key|lic|ini|cfg)", value):  # a file name
        return False
    looks_random = re.fullmatch(r"(?=(.*\d){3})(?=.*[A-Za-z])[^\s/]\S{11,}", value)
    return is_secret_name(name) or bool(looks_random and _DOUBTFUL_NAME.fullmatch(name))


def secrets_in(text: str, *, is_program: bool = False) -> list[str]:
    """Return the secrets in `text`, recognised by value or by form. Set `is_program` if the text is source code."""
    return [value for value in _known_values() if value in text] + _by_form(text, is_program)


def redact(text: str, *, is_program: bool = False) -> str:
    """Return `text` with each secret replaced by `***`, and with user names and passwords removed from URLs.

    Set `is_program` if the text is source code.
    """
    if len(parts := _IMAGE.split(text)) > 1:  # a match inside an embedded PNG would corrupt the image
        return "".join(x if index % 2 else redact(x, is_program=is_program) for index, x in enumerate(parts))
    text = _USER.sub("", text)
    for value in _known_values():
        text = text.replace(value, HIDDEN)
    for pattern in _forms(is_program):
        text = pattern.sub(_hidden, text)
    return text


def _hidden(found: re.Match[str]) -> str:
    start, end = found.span(found.lastindex or 0)
    return found.string[found.start() : start] + HIDDEN + found.string[end : found.end()]


def _by_form(text: str, is_program: bool = False) -> list[str]:
    return [found[found.lastindex or 0] for pattern in _forms(is_program) for found in pattern.finditer(text)]


def _forms(is_program: bool) -> list[re.Pattern[str]]:
    return [*_IN_ANY_TEXT, _IN_PROGRAMS if is_program else _OUTSIDE_PROGRAMS]


def _known_values() -> list[str]:
    return _spellings(frozenset(os.environ.items()), frozenset(_variables), frozenset(_literals))


@lru_cache(maxsize=1)
def _spellings(
    environment: frozenset[tuple[str, str]], referred: frozenset[str], literals: frozenset[str]
) -> list[str]:
    """Return every known secret, both plain and escaped as in JSON, Python, HTML and URLs, longest first."""
    values = set(literals)
    for name, value in environment:
        is_secret = name in referred or (is_named_secret(name, value) and not value.isalpha())
        values |= {value, *_by_form(value)} if is_secret else {x for x in _by_form(value) if not x.isalpha()}
    spellings = {
        spelling
        for x in values
        if len(x) >= SHORTEST
        for spelling in (x, json.dumps(x)[1:-1], repr(x)[1:-1], html.escape(x), quote(os.fsencode(x), safe=""))
    }
    return sorted(spellings, key=len, reverse=True)
