"""Draws pictures of shapes to try the project on: python -m images.shapes data/shapes"""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

CORNERS = {"circle": 60, "square": 4, "triangle": 3}
PER_CLASS = {"train": 96, "validation": 16}


def draw(corners: int, draws: random.Random) -> Image.Image:
    def colour(least: int) -> tuple[int, ...]:
        return tuple(draws.randrange(least, least + 100) for _ in "rgb")

    picture = Image.new("RGB", (96, 96), colour(0))
    circle = (draws.randint(38, 58), draws.randint(38, 58), draws.randint(24, 36))
    ImageDraw.Draw(picture).regular_polygon(circle, corners, draws.randrange(360), colour(155))
    return picture


def main(target: Path) -> None:
    draws = random.Random(0)
    for part, count in PER_CLASS.items():
        for name, corners in CORNERS.items():
            (folder := target / part / name).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                draw(corners, draws).save(folder / f"{number}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
