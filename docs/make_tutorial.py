"""Follow docs/tutorial.md in an empty folder, and write its real output and pictures back into it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PAGE = Path(__file__).with_name("tutorial.md")
STEP = re.compile(r"(?s)(?:<!-- file: (\S+) -->\n)?```(\w+)\n(.*?)```\n(?:```output\n.*?```\n)?")


def follow(folder: Path) -> str:
    """Run the tutorial's steps in `folder`, and return the page with their real output in place of the old."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shutil.copy(PAGE.parents[1] / "examples" / "quadruped" / "quadruped.xml", folder)

    def take(step: re.Match) -> str:
        file, language, text = step.groups()
        if language == "text":  # a step that takes too long to repeat here
            return step[0]
        if file:
            (folder / file).write_text(text)
            return step[0]
        program = {"sh": "sh", "python": sys.executable}[language]
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([program, "-c", text], cwd=folder, env=environment, check=False, **merged)
        assert done.returncode == 0, done.stdout
        output = re.sub(r"(?m) +$", "", done.stdout.replace(f"{folder.resolve()}/", ""))
        output = re.sub(r"(iteration 1:.*\n)(?:iteration.*\n)+(iteration.*\n)", r"\1...\n\2", output)
        return f"```{language}\n{text}```\n```output\n{output}```\n"

    return STEP.sub(take, PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as home:
        os.environ["RLCORE_HOME"] = home
        PAGE.write_text(page := follow(Path(work)), encoding="utf-8")
        for name in re.findall(r"images/tutorial-(\S+\.png)", page):
            shutil.copyfile(Path(work, "runs/first/plots", name), PAGE.parent / "images" / f"tutorial-{name}")
