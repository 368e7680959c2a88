"""The report, and the whole job that ends in it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from vidlang.corpus import intake
from vidlang.corpus.corpus import Corpus, StrPath
from vidlang.errors import UserError, unknown
from vidlang.evaluation.retrieval import NothingToScore, evaluate_retrieval
from vidlang.features.text import no_text_tower
from vidlang.models import folder as files
from vidlang.models.lookup import find_model, fits
from vidlang.progress import say
from vidlang.reporting.page import write_report
from vidlang.settings import shipped
from vidlang.stages.features import Extracting, chosen_cards, extract
from vidlang.stages.models import model_name, train
from vidlang.stages.status import corpus_status
from vidlang.stages.tokens import tokenize
from vidlang.training.job import NothingToTrain
from vidlang.training.recipe import DEFAULT_RECIPE, load_recipe

DEMO_FOLDER = "demo-videos"


def report(corpus: StrPath, model: StrPath | None = None) -> dict[str, Any]:
    """Score a model on the test split and write `report.html`.

    The default is the model trained last or, if there is none, the zero-shot one.
    """
    opened = Corpus(corpus)
    by_age = sorted(
        (path for path in files.stored_models(opened.path).values() if fits(opened, path)),
        key=lambda path: (path / files.WEIGHTS).stat().st_mtime,
    )
    zero_shot = next((name for name, card in opened.cards.items() if card.text), None)
    return _report(opened, model or (by_age[-1] if by_age else zero_shot), [])


def _report(corpus: Corpus, name: StrPath | None, notes: list[str]) -> dict[str, Any]:
    model, retrieval = find_model(corpus, name) if name else None, None
    try:
        retrieval = evaluate_retrieval(corpus, model, "test") if model else None
    except NothingToScore as reason:
        notes = [*notes, f"Nothing was scored. {reason}"]
    status = corpus_status(corpus)
    path = write_report(corpus, status, model, retrieval, notes)
    return status | {"retrieval": retrieval and retrieval.scores, "notes": notes, "report": str(path)}


def run(
    source: StrPath,
    out: StrPath,
    recipe: StrPath = DEFAULT_RECIPE,
    *,
    name: str | None = None,
    settings: Mapping[str, Any] | None = None,
    extractors: str | Sequence[str] | None = None,
    **extracting: Unpack[Extracting],
) -> dict[str, Any]:
    """Extract, tokenize, train, evaluate and write `report.html`. A rerun does only what is missing."""
    needed = load_recipe(str(recipe), settings).data.extractor  # mistakes show before the hours of extraction
    name = model_name(recipe, name)
    cards = chosen_cards(extractors, intake.find_source(out, source).record)
    if needed not in {card.name for card in cards.values()}:
        if needed not in shipped("extractors"):
            raise unknown(
                "data.extractor (a card file goes in --extractors, and its name here)",
                needed,
                {*shipped("extractors"), *(card.name for card in cards.values())},
            )
        cards |= chosen_cards([needed], {})
        say(f"The recipe trains on {needed} rows, so those are extracted too.")
    for card in cards.values():
        if card.name == needed and card.text is None:
            raise no_text_tower(card)
    outcome = extract(source, out, list(cards), **extracting)
    tokenize(out)
    training, notes = None, []
    try:
        training = train(recipe, out, name=name, settings=settings)
    except NothingToTrain as reason:
        notes.append(f"Nothing was trained. {reason}")
    return _report(Corpus(out), name if training else needed, notes) | {
        "training": training,
        "source": outcome["source"],
    }


def demo(out: StrPath) -> dict[str, Any]:
    """The whole job on a small narrated corpus, which is drawn into `out/demo-videos`."""
    from vidlang.drawing import SPLITS_FILE, draw_corpus

    with Corpus.changing(out, create=True) as corpus:
        folder = corpus.path / DEMO_FOLDER
        source = intake.find_source(out, folder)
        if set(corpus.sources) - {source.key, source.former}:
            raise UserError(f"{out} holds your own videos. Give the demo a new folder.")
        draw_corpus(folder)
    return run(folder, out, annotations=Path(folder, SPLITS_FILE))
