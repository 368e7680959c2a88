"""Finding pretrained weights: on disk, or on the Hugging Face Hub."""

import hashlib
import os
from pathlib import Path

from vidlang.errors import UserError
from vidlang.features.cards import Card
from vidlang.progress import say

_FILES = ["*.json", "*.safetensors"]


def fetch(repository: str, revision: str = "") -> Path:
    """The folder that holds a model. The network is used only if the files are not on this machine yet."""
    if Path(repository).exists():
        return Path(repository)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    def snapshot(offline: bool) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision or None, allow_patterns=_FILES, local_files_only=offline
            )
        )

    try:
        folder = snapshot(offline=True)
        if any(folder.glob("*.safetensors")):
            return folder
    except (OSError, ValueError):
        pass
    say(f"Downloading {repository}")
    try:
        return snapshot(offline=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot get the weights {repository!r}: {str(error).strip().splitlines()[0]} "
            "Check the name and the connection to huggingface.co, or write a card whose `weights` is a local path."
        ) from None


def pinned(card: Card) -> Card:
    """`card` with a `revision` that identifies its weights, so that other weights give another fingerprint."""
    local = Path(card.weights)
    if card.library == "imported":
        return card
    if not local.exists():
        return card if len(card.revision) == 40 else card.model_copy(update={"revision": fetch_weights(card).name})
    content = hashlib.sha256()
    for path in sorted(path for pattern in _FILES for path in local.glob(pattern)) if local.is_dir() else [local]:
        with path.open("rb") as file:
            content.update(hashlib.file_digest(file, "sha256").digest())
    return card.model_copy(update={"weights": str(local.resolve()), "revision": content.hexdigest()})


def fetch_weights(card: Card) -> Path:
    if card.library == "imported":
        raise UserError(f"The {card.name!r} rows were imported, so vidlang cannot make more. Use `vidlang import`.")
    return fetch(card.weights, card.revision)
