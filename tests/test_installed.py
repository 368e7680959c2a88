"""The demo with real weights, from a built wheel and away from the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_the_demo_and_training_beats_zero_shot(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert python("-c", "import vidlang; print(vidlang.__file__)").startswith(str(tmp_path))
    result = json.loads(python("-m", "vidlang", "demo", "--out", "corpus", "--json"))
    assert (result["videos"], result["failed"], result["skipped"]) == (30, [], {})
    sizes = {name: (found["rows"], found["width"]) for name, found in result["features"].items()}
    assert sizes == {"siglip": (600, 768), "xclip": (300, 512)}
    assert set(result["tokens"]) == {"siglip", "xclip"}
    scores = result["retrieval"]
    for way in ("text_to_video", "video_to_text"):
        assert scores[way]["r1"] > scores["zero_shot"][way]["ci95"]["r1"][1]
    assert "data:image/jpeg" in (tmp_path / "corpus/report.html").read_text(encoding="utf-8")
