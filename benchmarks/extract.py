"""`extract` beside the plain pipeline on the same real video, start-up included."""

import os
import tempfile
from pathlib import Path

import numpy as np

import vidlang
from benchmarks.footage import cropped_copies
from benchmarks.harness import command, hardware, measure, parser
from vidlang.features.rows import normalize


def cosines(corpus: Path, extractor: str, reference: Path) -> np.ndarray:
    """Each row's cosine with its row in a folder of `.npy` files. The row counts must agree."""
    opened, found = vidlang.open_corpus(corpus), []
    for path in sorted(reference.glob("*.npy")):
        ours, theirs = normalize(opened.features(path.stem, extractor)), normalize(np.load(path))
        assert ours.shape == theirs.shape, f"{path.stem}: {ours.shape} against {theirs.shape}"
        found.append((ours * theirs).sum(axis=1))
    return np.concatenate(found)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--minutes", type=float, default=20)
    arguments.add_argument("--extractors", default="siglip,xclip")
    arguments.add_argument("--autocast", action="store_true", help="also time the plain pipeline under autocast")
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work, names = Path(folder), options.extractors.split(",")
        videos, os.environ["VIDLANG_CACHE"] = work / "videos", str(work / "cache")
        seconds = cropped_copies(options.data, videos, options.minutes)
        print(f"{hardware()}; {len(list(videos.iterdir()))} videos, {seconds / 60:.1f} minutes", flush=True)
        plain = {
            name: measure("-m", "benchmarks.plain", videos, work / name, "--extractor", name).seconds for name in names
        }

        def show(label: str, took: float, used: list[str]) -> None:
            ratio = sum(plain[name] for name in used) / took
            print(f"{'+'.join(used):<14}{label:<34}{took:7.1f} s {ratio:6.2f}x", flush=True)

        for name in names:
            show("plain", plain[name], [name])
        if options.autocast:
            took = measure("-m", "benchmarks.plain", videos, work / "half", "--extractor", names[0], "--autocast")
            show("plain, autocast", took.seconds, names[:1])
        for number, used in enumerate([names[:1], names] if len(names) > 1 else [names]):
            listed = ",".join(used)
            first = command("extract", videos, "--out", work / f"first{number}", "--extractors", listed)
            show("command, converting a backbone", first.seconds, used)
            show(
                "command",
                command("extract", videos, "--out", work / f"corpus{number}", "--extractors", listed).seconds,
                used,
            )
        call = f"import vidlang; vidlang.extract({str(videos)!r}, {str(work / 'python')!r}, {names[0]!r})"
        show("Python call", measure("-c", call).seconds, names[:1])
        for name in names:
            found = cosines(work / f"corpus{number}", name, work / name)
            print(f"{name}: cosine with the plain pipeline: mean {found.mean():.4f}, lowest {found.min():.4f}")


if __name__ == "__main__":
    main()
