"""Sentences about results, shared by the terminal and the report."""

from collections.abc import Iterator
from typing import Any

from vidlang.progress import count

Result = dict[str, Any]

PROBLEMS = {"failed": "Failed videos", "partial": "Partly read videos", "unreadable_text": "Unreadable subtitles"}
_WAYS = {"text_to_video": "text to video", "video_to_text": "video to text"}
_LEFT_OUT = {
    "videos_without_rows": "videos that are absent, failed or not extracted",
    "videos_without_text": "videos without such text",
    "texts_after_the_end": "texts that begin after their video's end",
    "texts_of_other_kinds": "texts of other kinds",
}


def duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.1f} min"
        if seconds < 7200
        else f"{seconds / 3600:,.1f} h"
    )


def gaps(status: Result) -> Iterator[str]:
    if status["missing"]:
        yield f"Missing: {count(status['missing'], 'video')} no longer in the source; their features are kept"
    if status["retired"]:
        yield f"Retired: {count(status['retired'], 'video')} in no split (excluded, renamed or not selected)"
    if status["absent"]:
        yield f"Absent: {count(status['absent'], 'video')} that the annotations name but the disk lacks"
    for reason, number in status["skipped"].items():
        yield f"Skipped: {number:,} ({reason})"


def tree(tokens: Result) -> str:
    shape = f"{tokens['branches']} branches, {count(tokens['levels'], 'level')}"
    return f"vocabulary of {tokens['vocabulary']:,} ({shape}), fitted on {count(tokens['fitted_rows'], 'row')}"


def choice(result: Result) -> str:
    step, found = result["best"]["step"], result["best"]["validation"]
    picked = f"Validation picked step {step:,} of {result['steps']:,}, with R@1 {found['r1']:.1f}"
    picked += f" over {count(found['candidates'], 'clip')}."
    return picked if step else f"{picked} Training did not improve on the starting point, so the model equals it."


def pool(scores: Result) -> str:
    sampled = f"{scores['queries']:,} of " if scores["queries"] < scores["texts"] else ""
    return (
        f"{sampled}{count(scores['texts'], 'text')} ({scores['text_kind']}) and {count(scores['candidates'], 'clip')} "
        f"from {count(scores['videos'], 'video')} of the {scores['split']} split"
    )


def score_rows(scores: Result) -> Iterator[tuple[str, str, Result]]:
    """The direction, the model's name and its scores, with the zero-shot scores beside a trained model's."""
    for key, way in _WAYS.items():
        if "zero_shot" in scores:
            yield way, scores["model"], scores[key]
            yield way, f"{scores['zero_shot']['model']} zero-shot", scores["zero_shot"][key]
        else:
            yield way, f"{scores['model']} zero-shot", scores[key]


def caveats(scores: Result) -> Iterator[str]:
    yield f"Pre-training: {scores['pretraining']}. Scoring: {scores['scoring']}."
    if left_out := [f"{_LEFT_OUT[key]}: {number:,}" for key, number in scores["left_out"].items() if number]:
        yield f"Not in the pool: {'; '.join(left_out)}."
    if overlap := scores.get("training_overlap"):
        yield f"Warning: the model was trained or validated on {overlap:,} of these videos, so its scores are inflated."
