"""YouCook2: the official JSON and MIL-NCE's list of validation clips."""

from collections import Counter
from pathlib import Path
from typing import Any

from vidlang.sources.annotations import Annotations, from_texts
from vidlang.sources.datasets.native import NativeFiles, expecting, is_json, load_json, texts_by_video
from vidlang.sources.manifests import read_manifest
from vidlang.sources.records import SourceOptions, Text
from vidlang.sources.splits import hold_out_validation

_LAYOUT = "YouCook2's JSON, with `database`"


def read(files: NativeFiles, options: SourceOptions, skipped: Counter[str]) -> Annotations:
    """The validation videos are `test`, since papers report on them. A given list of clips replaces them."""
    paths = files.files or files.find("youcookii_annotations_trainval.json") or files.find("validation_youcook.csv")
    if not paths:
        raise files.missing("YouCook2", "youcookii_annotations_trainval.json or validation_youcook.csv")
    subsets: dict[str, str] = {}
    texts: dict[str, list[Text]] = {}
    listed: dict[str, list[Text]] = {}
    durations: dict[str, float] = {}
    for path in paths:
        if not is_json(path):
            listed |= texts_by_video(read_manifest(path, Counter()))
            continue
        with expecting(path, _LAYOUT):
            for name, video in load_json(path)["database"].items():
                subsets[name] = video["subset"]
                if video.get("duration"):
                    durations[name] = float(video["duration"])
                texts[name] = [_text(clip) for clip in video.get("annotations", ()) if clip.get("sentence", "").strip()]
    test = list(listed) or [name for name, subset in subsets.items() if subset == "validation"]
    training = [name for name, subset in subsets.items() if subset == "training"]
    splits = hold_out_validation(training) | dict.fromkeys(test, "test")
    skipped["YouCook2 videos outside the training set and the reported set"] += len(subsets.keys() - splits.keys())
    return from_texts(paths[0], splits, texts | listed)._replace(durations=durations)


def held_out(path: Path, data: Any) -> set[str]:
    """The ids of the videos that are not for training."""
    with expecting(path, _LAYOUT):
        return {name for name, video in data["database"].items() if video["subset"] != "training"}


def _text(clip: dict[str, Any]) -> Text:
    start, end = clip["segment"]
    return Text(float(start), float(end), " ".join(clip["sentence"].split()), "caption")
