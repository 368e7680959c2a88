"""Which model a name means in a corpus, and which of the corpus's rows it can read."""

from os import PathLike, fspath
from pathlib import Path

from vidlang.corpus.corpus import Corpus
from vidlang.errors import UserError, unknown
from vidlang.models.folder import CONFIG, extractor_of, stored_models
from vidlang.models.model import Model, load_model, zero_shot
from vidlang.settings import shipped


def find_model(corpus: Corpus, model: str | PathLike[str] | Model) -> Model:
    """An extractor's name, a name under the corpus's `models`, or a model folder, in that order."""
    if isinstance(model, Model):
        return model
    name, stored = fspath(model), stored_models(corpus.path)
    if name in corpus.cards or name in shipped("extractors"):
        return zero_shot(corpus.card(name))
    if name in stored or (Path(name).expanduser() / CONFIG).is_file():
        return load_model(stored.get(name, name))
    raise unknown("model", name, [*stored, *(name for name, card in corpus.cards.items() if card.text)])


def matching_extractor(corpus: Corpus, model: Model) -> str:
    """The name under which the corpus holds rows made exactly as the model's were."""
    for name in sorted(corpus.cards, key=lambda name: name != model.card.name):
        if corpus.cards[name].fingerprint == model.card.fingerprint:
            return name
    corpus.card(model.card.name)
    raise UserError(
        f"The {model.card.name} rows of {corpus.path} were made with other weights or settings than those that "
        f"{model.name} was trained on. Extract with the card in the model's {CONFIG}, or train on this corpus."
    )


def fits(corpus: Corpus, folder: Path) -> bool:
    """Whether the corpus has the rows that the model in `folder` reads."""
    return extractor_of(folder).fingerprint in {card.fingerprint for card in corpus.cards.values()}
