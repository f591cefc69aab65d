"""Draw docs/images/datasets.png: random samples of every dataset that needs no download."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from dbench.datasets.catalogue import dataset_status, load_dataset
from dbench.files import replacing
from dbench.registry import DATASETS

TARGET = Path(__file__).parents[1] / "docs" / "images" / "datasets.png"
SAMPLES = 10
SIDE = 64
CELL = SIDE + 6
LABEL_WIDTH = 190


def main() -> None:
    names = [name for name in DATASETS.names() if dataset_status(name)["obtained"] == "generated"]
    gallery = Image.new("RGB", (LABEL_WIDTH + SAMPLES * CELL, len(names) * CELL + 4), "white")
    pen, font = ImageDraw.Draw(gallery), ImageFont.load_default(16)
    random = np.random.default_rng(0)
    for line, name in enumerate(names):
        dataset, top = load_dataset(name), 4 + line * CELL
        pen.text((8, top + SIDE / 2), name, fill="black", font=font, anchor="lm")
        for place, pixels in enumerate(dataset.images(random.choice(dataset.training_rows, SAMPLES))):
            sample = (
                Image.fromarray(pixels.squeeze())
                .convert("RGB")
                .resize((SIDE, SIDE), Image.Resampling.LANCZOS)
            )
            gallery.paste(ImageOps.expand(sample, 1, "silver"), (LABEL_WIDTH + place * CELL, top))
    with replacing(TARGET) as temporary:
        gallery.save(temporary, optimize=True)
    print(TARGET)


if __name__ == "__main__":
    main()
