import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT


@pytest.mark.slow
def test_compiled_code_is_cached_when_the_package_cannot_be_written(tmp_path):
    shutil.copytree(ROOT / "rlcore", "rlcore", ignore=shutil.ignore_patterns("__pycache__"))
    Path("rlcore/learners/__pycache__").touch()  # a file in the folder's place stops even root
    script = (
        "from rlcore.learners.normalise import new_moments, normalise; normalise(new_moments(1), new_moments(1));"
        "print(normalise.stats.cache_path, len(normalise.stats.cache_hits))"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path / "cache")}
    runs = [
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split() for _ in range(2)
    ]
    assert [(path.startswith(str(tmp_path / "cache")), hits) for path, hits in runs] == [(True, "0"), (True, "1")]
