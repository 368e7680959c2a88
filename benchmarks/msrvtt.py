"""MSR-VTT from its videos: fidelity to the reference rows, zero-shot 1k-A, and training on its captions."""

from pathlib import Path
from typing import Any

import vidlang
from benchmarks.extract import cosines
from benchmarks.harness import command, hardware, parser


def recalls(scores: dict[str, Any]) -> str:
    ways = ("text_to_video", "video_to_text")
    return "; ".join(f"{way} " + " / ".join(f"{scores[way][key]:.1f}" for key in ("r1", "r5", "r10")) for way in ways)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("out", type=Path, help="a folder for the corpora; a rerun goes on from them")
    options = arguments.parse_args()
    data, benchmark, captions = options.data / "msrvtt", options.out / "1k-a", options.out / "captions"
    queries = ("--dataset", "msrvtt", "--annotations", data / "MSRVTT_JSFUSION_test.csv")
    done = command("extract", data / "videos", "--out", benchmark, "--extractors", "siglip", *queries)
    print(f"{hardware()}: {done.output['videos']} videos in {done.seconds:.0f} s, {len(done.output['failed'])} failed")
    found = cosines(benchmark, "siglip", data / "siglip")
    print(f"{len(found)} rows, cosine with the reference: mean {found.mean():.4f}, lowest {found.min():.4f}")
    print("1k-A, zero-shot:", recalls(vidlang.evaluate("retrieval", benchmark, "siglip", pooling="mean")), flush=True)

    vidlang.export_features(benchmark, "siglip", options.out / "rows")
    vidlang.import_features(options.out / "rows", "siglip", captions, annotations=data / "captions.csv")
    for seed in range(3):
        took = command("train", "milnce", captions, "--name", f"seed{seed}", "--set", f"train.seed={seed}").seconds
        scores = vidlang.evaluate("retrieval", captions, f"seed{seed}")
        print(f"captions.csv, milnce, seed {seed} ({took:.0f} s):", recalls(scores), flush=True)
    print("captions.csv, zero-shot:", recalls(scores["zero_shot"]))


if __name__ == "__main__":
    main()
