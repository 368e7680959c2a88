"""The demo's corpus: a cartoon cooking show with subtitles.

Each ingredient is a coloured shape, which an image-text model cannot know until it is trained on this show. No test
or validation scene repeats a training scene's mix of ingredient, amount and place.
"""

import itertools
import math
import random
from pathlib import Path
from typing import NamedTuple

import av
from PIL import Image, ImageDraw

from vidlang.progress import bar

SPLITS_FILE = "splits.csv"

_WIDTH, _HEIGHT, _FPS = 256, 192, 8
_SCENE_SECONDS, _SCENES_PER_VIDEO = 5, 4
_VIDEOS = {"train": 18, "val": 5, "test": 7}
_INGREDIENTS = {  # corners (0 draws a disc) and colour
    "tomato": (0, "#e0352b"),
    "lemon": (0, "#f7dc2f"),
    "plum": (0, "#7a2fa0"),
    "cheese": (3, "#f7c52f"),
    "carrot": (3, "#f07c1a"),
    "basil": (3, "#2e9e44"),
    "tofu": (4, "#fbfaf2"),
    "chocolate": (4, "#5a3318"),
    "ham": (4, "#f48fb1"),
    "ice": (6, "#7fd8f5"),
    "olive": (6, "#6f7d1f"),
    "blueberry": (6, "#2743c9"),
}
_AMOUNTS = {"one piece of": 1, "two pieces of": 2, "lots of": 7}
_PLACES = {  # colour, and whether it is round
    "in the pan": ("#26262b", True),
    "on the plate": ("#c5d3e0", True),
    "in the bowl": ("#168f8a", True),
    "on the board": ("#c79a62", False),
    "on the tray": ("#8a8d93", False),
}
_OPENINGS = ("now put", "next we place", "then drop", "let's put", "I add")


class _Scene(NamedTuple):
    ingredient: str
    amount: str
    place: str


def draw_corpus(folder: Path) -> None:
    """Write the videos, an SRT file for each and a list of their splits. Files that exist are left alone."""
    folder.mkdir(exist_ok=True)
    scenes = list(itertools.starmap(_Scene, itertools.product(_INGREDIENTS, _AMOUNTS, _PLACES)))
    random.Random(0).shuffle(scenes)
    splits = {f"episode-{n:02d}": s for n, s in enumerate((s for s, size in _VIDEOS.items() for _ in range(size)), 1)}
    with bar("draw", len(splits), "videos", iterable=splits) as names:
        for number, name in enumerate(names):
            video, rng = folder / f"{name}.mp4", random.Random(number)
            own = scenes[number * _SCENES_PER_VIDEO :][:_SCENES_PER_VIDEO]
            if not video.exists():
                video.with_suffix(".srt").write_text(_subtitles(own, rng), encoding="utf-8")
                _film(own, rng, draft := folder / f".{name}.mp4")
                draft.replace(video)
    table, path = "video,split\n" + "".join(f"{name},{split}\n" for name, split in splits.items()), folder / SPLITS_FILE
    if not path.exists() or path.read_text(encoding="utf-8") != table:
        path.write_text(table, encoding="utf-8")


def _subtitles(scenes: list[_Scene], rng: random.Random) -> str:
    return "".join(
        f"{i + 1}\n00:00:{i * _SCENE_SECONDS:02d},000 --> 00:00:{(i + 1) * _SCENE_SECONDS:02d},000\n"
        f"{rng.choice(_OPENINGS)} {scene.amount} {scene.ingredient} {scene.place}\n\n"
        for i, scene in enumerate(scenes)
    )


def _film(scenes: list[_Scene], rng: random.Random, path: Path) -> None:
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=_FPS, options={"preset": "veryfast"})
        stream.width, stream.height, stream.pix_fmt = _WIDTH, _HEIGHT, "yuv420p"
        for scene in scenes:
            table = (rng.randint(215, 245), rng.randint(210, 235), rng.randint(190, 225))
            phase, speed = rng.uniform(0, math.tau), rng.uniform(0.4, 1.0) * rng.choice((-1, 1))
            for tick in range(_SCENE_SECONDS * _FPS):
                image = _picture(scene, table, phase + speed * tick / _FPS)
                container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def _picture(scene: _Scene, table: tuple[int, int, int], angle: float) -> Image.Image:
    """The ingredients are stirred: they circle the middle of their place."""
    image = Image.new("RGB", (2 * _WIDTH, 2 * _HEIGHT), table)  # drawn at twice the size, for smooth edges
    draw = ImageDraw.Draw(image)
    colour, is_round = _PLACES[scene.place]
    if is_round:
        draw.circle((_WIDTH, _HEIGHT), 175, colour, "#444", 4)
    else:
        draw.rounded_rectangle((40, 20, 2 * _WIDTH - 40, 2 * _HEIGHT - 20), 24, colour, "#444", 4)
    (corners, colour), pieces = _INGREDIENTS[scene.ingredient], _AMOUNTS[scene.amount]
    size, orbit = {1: (85, 45), 2: (62, 85)}.get(pieces, (42, 115))
    for piece in range(pieces):
        turn = angle + math.tau * piece / pieces
        centre = _WIDTH + orbit * math.cos(turn), _HEIGHT + orbit * math.sin(turn)
        draw.regular_polygon((centre, size), corners or 48, math.degrees(angle), colour, "#111", 3)
    return image.reduce(2)
