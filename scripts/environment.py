"""The checkout's `.venv`, made and filled on first use. Needs only the standard library."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extras: str = "") -> None:
    """Install vidlang, unless the same `pyproject.toml` was installed from here before."""
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can check)
        sys.exit(f"vidlang needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    state = hashlib.sha256(os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    done = VENV / f"installed{extras}"
    if done.exists() and done.read_text() == state:
        return
    print(f"Installing into {VENV}. PyTorch is large, so the first time takes minutes.", file=sys.stderr, flush=True)
    if not PYTHON.exists() or subprocess.run([PYTHON, "-m", "pip", "-V"], capture_output=True).returncode:
        venv.create(VENV, with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".{extras}"]
    if subprocess.run(pip, cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit("The installation failed. Mend what pip reports above, then run the same command again.")
    done.write_text(state)


def hand_over(*arguments: str) -> None:
    """Become the environment's Python, so that signals and the exit code are its own."""
    command = [str(PYTHON), *arguments]
    if os.name == "nt":  # there, exec returns to the shell at once
        sys.exit(subprocess.run(command).returncode)
    os.execv(PYTHON, command)
