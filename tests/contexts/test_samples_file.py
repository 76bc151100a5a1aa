"""Samples files as spreadsheets save them give the right values, or the cause."""

from pathlib import Path

import pytest

from rlcore import InputError
from rlcore.contexts.parameters import ParameterConfig
from rlcore.contexts.samples_file import read_samples
from rlcore.support.yaml_file import parse_yaml

PARAMETERS = {
    "mass": ParameterConfig(bounds=(0, 1e4)),
    "länge": ParameterConfig(bounds=(0, 10)),
    "floor": ParameterConfig(values=["ice", "béton"]),
}
CLEAN = "robot;mass;länge;floor\na;1200,5;0,125;ice\nb;2;1,125;béton\n"


def read(content):
    Path("samples.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return {name: column.tolist() for name, column in read_samples("samples.csv", PARAMETERS, "failures").items()}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("cp1252"),
        CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}").replace("ä", "a\N{COMBINING DIAERESIS}"),
        CLEAN.replace("1200", "1.200"),
        CLEAN.replace("1200", "1\N{NO-BREAK SPACE}200"),
        CLEAN.replace(",", ".").replace("1200", "1,200"),
    ],
)
def test_encodings_accents_and_thousands(content):
    assert read(content) == {"mass": [1200.5, 2], "länge": [0.125, 1.125], "floor": [0, 1]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("1200,5", "1.200"), "line 2, column 'mass': the point in 1.200 could mark thousands"),
        (CLEAN + "Total;1202,5;1,25;\n", "line 4: it sums up the samples"),
        (CLEAN.replace("floor\n", "floor\n;g;m;\n"), "line 2: it holds no numbers. If it gives units"),
        (CLEAN.replace("mass", "mass (g)"), r"the column 'mass \(g\)', but samples are in the simulator's own units"),
    ],
)
def test_what_could_be_misread_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_config_that_windows_saved_names_the_same_parameter():
    assert parse_yaml("länge: 1  # at 20 °C".encode("cp1252"), "config").data == {"länge": 1}
