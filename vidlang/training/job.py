"""Setting up a training run: its data, and the model folder that it starts or resumes. Importable without PyTorch."""

import hashlib
import itertools
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vidlang.corpus.corpus import Corpus
from vidlang.corpus.examples import Examples, text_encoder
from vidlang.errors import UserError
from vidlang.features.text import no_text_tower, tokenizer_file
from vidlang.models import folder as files
from vidlang.models import overlap
from vidlang.models.lookup import matching_extractor
from vidlang.models.model import Model
from vidlang.progress import count, say
from vidlang.training.recipe import Recipe


class NothingToTrain(UserError):
    """The corpus lacks the text or the videos to train on."""


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    train: Examples
    validation: Examples
    folder: Path
    init: Path | None = None

    @property
    def steps(self) -> int:
        settings = self.recipe.train
        if settings.steps is not None:
            return settings.steps
        return max(settings.min_steps, math.ceil(settings.epochs * self.train.batches(settings.batch_size)))


def prepare(corpus: Corpus, recipe: Recipe, folder: Path, init: Model | None = None) -> Job:
    """Encode the texts and lay out `folder`. A model there from another recipe or other data is moved aside."""
    card = corpus.card(recipe.data.extractor)
    if card.text is None:
        raise no_text_tower(card)
    train, validation = (Examples(corpus, card.name, split, recipe.data.min_seconds) for split in ("train", "val"))
    _check_enough(corpus, train, validation)
    if outside := train.outside + validation.outside:
        say(f"Left out {count(outside, 'text')} that begin after their video's end.")
    if pending := corpus.pending(card.name):
        say(
            f"Left out {count(pending, 'video')} without {card.name} rows. `vidlang extract` on their source adds them."
        )
    config = {
        "vidlang_format": files.FORMAT_VERSION,
        "recipe": recipe.model_dump(mode="json", exclude={"about"}),
        "extractors": [card.model_dump(mode="json", exclude_defaults=True)],
        "data": {"train": train.fingerprint, "val": validation.fingerprint},
        "init": init and _starting_point(corpus, recipe, init),
    }
    seen = {*overlap.describe(train), *overlap.describe(validation)}
    start = init.folder if init else None
    if start:
        seen.update(map(overlap.Seen._make, files.read_json(start / files.SEEN)))
    encoder = text_encoder(card)
    train.encode_texts(encoder)
    validation.encode_texts(encoder)
    if not (folder / files.CONFIG).exists() or files.read_config(folder) != config:
        if (folder / files.WEIGHTS).exists():
            kept = next(
                path for n in itertools.count(1) if not (path := folder.with_name(f"{folder.name}.{n}")).exists()
            )
            start = kept if start and start.samefile(folder) else start
            folder.rename(kept)
            say(
                f"The recipe or the data differ from those of the existing {folder.name}, which is kept as {kept.name}."
            )
        folder.mkdir(exist_ok=True)
        shutil.copyfile(tokenizer_file(card), folder / files.TOKENIZER)
        files.write_json(folder / files.SEEN, sorted(seen))
        files.write_json(folder / files.CONFIG, config)
    return Job(recipe, train, validation, folder, start and start / files.WEIGHTS)


def _check_enough(corpus: Corpus, train: Examples, validation: Examples) -> None:
    if train.videos["clips"].sum() >= 2 and not validation.videos.empty:
        return
    if corpus.extracted(train.card.name).empty:
        raise NothingToTrain(f"No video has {train.card.name} rows. `vidlang status` lists the failures.")
    if not corpus.text_entries["rows"].any():
        raise NothingToTrain(
            "No video has any text. Put subtitles beside the videos (name.srt, name.en.vtt), give --annotations, "
            "or add --transcribe."
        )
    outside = train.outside + validation.outside
    raise NothingToTrain(
        "Training needs at least two clips with text in the train split and one in the val split; they have "
        f"{train.videos['clips'].sum()} and {validation.videos['clips'].sum()}"
        + (f", as {count(outside, 'text')} begin after their video's end" if outside else "")
        + ". Splits are by video, so add videos with text or give other splits in --annotations."
    )


def _starting_point(corpus: Corpus, recipe: Recipe, init: Model) -> dict[str, Any]:
    if init.folder is None:
        raise UserError(f"--init takes a trained model. Recipes start from {init.name} without it.")
    if corpus.card(matching_extractor(corpus, init)).fingerprint != corpus.card(recipe.data.extractor).fingerprint:
        raise UserError(f"{init.name} reads {init.card.name} rows. Add --set data.extractor={init.card.name}.")
    theirs = files.read_config(init.folder)["recipe"]["model"]
    for key in ("architecture", "width", "layers", "heads", "max_rows"):
        if theirs[key] != getattr(recipe.model, key):
            raise UserError(f"{init.name} does not fit the recipe. Add --set model.{key}={theirs[key]}.")
    return {"name": init.name, "weights": hashlib.sha256((init.folder / files.WEIGHTS).read_bytes()).hexdigest()}
