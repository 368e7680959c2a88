"""The plain pipeline: decord, the transformers processor and the eager model, in one process per core.

python -m benchmarks.plain VIDEOS OUT --extractor siglip [--autocast]
"""

import argparse
import multiprocessing
import os
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

MODELS = {"siglip": ("google/siglip-base-patch16-224", 1, 1), "xclip": ("microsoft/xclip-base-patch32", 4, 8)}
BATCH_FRAMES = 16


@cache
def _load(name: str) -> tuple[Any, Any]:
    import torch
    import transformers

    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.AutoImageProcessor.from_pretrained(name), transformers.AutoModel.from_pretrained(name).eval()


def _extract(path: Path, out: Path, extractor: str, autocast: bool) -> None:
    import torch  # noqa: I001 (decord crashes if it loads before torch)
    import decord

    name, fps, window = MODELS[extractor]
    processor, model = _load(name)
    reader = decord.VideoReader(str(path), num_threads=1)
    rate = reader.get_avg_fps()
    indices = (np.arange(0.5 / fps, len(reader) / rate, 1 / fps) * rate + 1e-6).astype(int).tolist() or [0]
    indices += indices[-1:] * (-len(indices) % window)
    rows = []
    for start in range(0, len(indices), BATCH_FRAMES):
        frames = list(reader.get_batch(indices[start : start + BATCH_FRAMES]).asnumpy())
        pixels = processor(frames, return_tensors="pt")["pixel_values"]
        with torch.inference_mode(), torch.autocast("cpu", enabled=autocast):
            if window == 1:
                output = model.get_image_features(pixel_values=pixels)
            else:
                output = model.get_video_features(pixel_values=pixels.reshape(-1, window, *pixels.shape[-3:]))
        rows.append(output.pooler_output.float().numpy())
    np.save(out / f"{path.stem}.npy", np.concatenate(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--extractor", choices=MODELS, default="siglip")
    parser.add_argument("--autocast", action="store_true")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    paths = sorted(options.videos.iterdir(), key=lambda path: -path.stat().st_size)
    work = partial(_extract, out=options.out, extractor=options.extractor, autocast=options.autocast)
    with multiprocessing.get_context("spawn").Pool(os.cpu_count()) as pool:
        pool.map(work, paths, chunksize=1)
