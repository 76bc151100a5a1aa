import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow
SCRIPT = """
from rlcore.policies.normalise import new_moments, normalise
print(normalise(new_moments(1), new_moments(1) + 3, 0.0)[0, 0], len(normalise.stats.cache_hits))
"""


@pytest.fixture(autouse=True)
def copy_of_the_package(in_an_empty_folder):
    shutil.copytree(ROOT / "rlcore", "rlcore", ignore=shutil.ignore_patterns("__pycache__"))


def result_and_cache_hits(script=SCRIPT):
    cache = str(Path("cache").resolve())
    environment = os.environ | {"XDG_CACHE_HOME": cache, "HOME": cache, "NUMBA_CACHE_DIR": ""}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split()


@pytest.mark.parametrize(("has_home", "hits"), [(True, "1"), (False, "0")])
def test_a_package_that_cannot_be_written_caches_at_home_or_not_at_all(has_home, hits):
    Path("rlcore/policies/__pycache__").touch()  # a file in the folder's place stops even root
    if not has_home:
        Path("cache").touch()
    assert [result_and_cache_hits() for _ in range(2)] == [["3.0", "0"], ["3.0", hits]]


@pytest.mark.parametrize("changed", ["called.py", "numbers.py"])
def test_an_upgrade_of_what_a_kernel_uses_takes_effect(changed):
    header = "from rlcore.support.jit import kernel\n"
    Path("rlcore/numbers.py").write_text("OFFSET = 1\n")
    Path("rlcore/called.py").write_text(f"{header}@kernel\ndef called():\n    return 1\n")
    imports = "from rlcore.called import called\nfrom rlcore.numbers import OFFSET\n"
    Path("rlcore/caller.py").write_text(f"{header}{imports}@kernel\ndef caller():\n    return called() + OFFSET\n")
    script = "from rlcore.caller import caller; print(caller(), len(caller.stats.cache_hits))"
    assert [result_and_cache_hits(script) for _ in range(2)] == [["2", "0"], ["2", "1"]]
    Path("rlcore", changed).write_text(Path("rlcore", changed).read_text().replace("1", "10"))
    assert result_and_cache_hits(script) == ["11", "0"]
