"""`run`, killed with SIGKILL at random moments and started again, beside an undisturbed run."""

import contextlib
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import psutil

import vidlang
from benchmarks.harness import command, parser


def contents(path: Path) -> dict[str, Any]:
    """Everything that a reader of the corpus can see."""
    corpus = vidlang.open_corpus(path)
    found: dict[str, Any] = {"status": vidlang.status(path), "splits": corpus.videos["split"].to_dict()}
    for video in corpus.readable:
        found[f"{video} texts"] = corpus.texts(video)
        for name in corpus.cards:
            found[f"{video} {name} rows"] = corpus.features(video, name).tobytes()
            found[f"{video} {name} tokens"] = vidlang.read_tokens(corpus, video, name).tolist()
    for name in corpus.cards:  # as pandas or DuckDB would count them
        files = [file for file in corpus.store.listing(f"features/{name}", recursive=True) if corpus.store.about(file)]
        found[f"{name} rows on disk"] = sum(corpus.store.open(file).metadata.num_rows for file in files)
    return found | {file.name: file.read_bytes() for file in path.glob("models/milnce/[a-z]*")}


def killed(arguments: list[object], seconds: float, whole_family: bool) -> bool:
    """Whether the command was still running after so many seconds. Its workers are killed with it, or left behind."""
    line = [sys.executable, "-m", "vidlang", *map(str, arguments)]
    process = psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        assert process.wait(seconds) == 0, "a run failed"
        return False
    except psutil.TimeoutExpired:
        for victim in [process, *(process.children(recursive=True) if whole_family else ())]:
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.kill()
        process.wait()
        return True


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--kills", type=int, default=20)
    options, rng = arguments.parse_args(), random.Random(0)
    run = ["run", options.data / "msvd/captions.csv", "--extractors", "siglip", "--set", "train.steps=100", "--out"]
    with tempfile.TemporaryDirectory() as folder:
        whole = command(*run, Path(folder, "whole"))
        expected, kills = contents(Path(folder, "whole")), 0
        while kills < options.kills:
            out, moments = Path(folder, f"after{kills}"), []
            while killed([*run, out], moment := rng.uniform(0.2, whole.seconds / 2), rng.random() < 0.5):
                moments.append(round(moment, 1))
            found, kills = contents(out), kills + len(moments)
            differences = sorted(key for key in expected.keys() | found.keys() if expected.get(key) != found.get(key))
            print(f"killed after {moments} s: {differences or 'identical to the undisturbed run'}", flush=True)
            assert not differences


if __name__ == "__main__":
    main()
