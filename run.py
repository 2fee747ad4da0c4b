"""Set up dsmjax in ./.venv, then run something there. Needs only Python 3.11 or later.

python run.py figures        any dsmjax command, with its options
python run.py test           the tests; further arguments go to pytest
python run.py check          ruff, pyright, and every example in the docs and the notebooks
python run.py benchmark      the benchmarks; see its --help
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
PYTHON = str(HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
IN_PARALLEL = ["--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]
# The extra that each task needs, and the modules that it runs.
TASKS = {
    "test": ("test", [["pytest", *IN_PARALLEL]]),
    "check": (
        "dev",
        [
            ["ruff", "check"],
            ["ruff", "format", "--check"],
            ["pyright", "--pythonpath", PYTHON],
            ["pytest", *IN_PARALLEL, "--dist=load", "docs/examples.py"],
        ],
    ),
    "benchmark": ("benchmark", [["benchmarks"]]),
}


def install(extra: str | None) -> None:
    """Install the package, unless that was done since pyproject.toml last changed."""
    done, wanted = HOME / f"installed-{extra}", (ROOT / "pyproject.toml").read_bytes()
    if done.exists() and done.read_bytes() == wanted:
        return
    print(f"Installing dsmjax in {HOME}", file=sys.stderr)
    if not Path(PYTHON).exists():
        venv.create(HOME, with_pip=True)
    package = f".[{extra}]" if extra else "."
    subprocess.run([PYTHON, "-m", "pip", "install", "-q", "-e", package], cwd=ROOT, check=True)
    done.write_bytes(wanted)


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("error: dsmjax needs Python 3.11 or later")
    if not arguments:
        sys.exit(__doc__)
    if arguments[0] not in TASKS:
        install(None)
        subprocess.run([PYTHON, "-m", "dsmjax", *arguments], check=True)
        return
    extra, steps = TASKS[arguments[0]]
    install(extra)
    for step in (*steps[:-1], steps[-1] + arguments[1:]):
        subprocess.run([PYTHON, "-m", *step], cwd=ROOT, check=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
