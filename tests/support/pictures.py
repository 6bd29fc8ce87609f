"""Pictures that the tests draw."""

import io
import random

from PIL import Image, ImageDraw, ImageFont


def shapes(width, height, seed=0):
    rng, picture = random.Random(seed), Image.linear_gradient("L").resize((width, height)).convert("RGB")
    draw = ImageDraw.Draw(picture)
    for _ in range(6):
        (left, right), (top, bottom) = (sorted(rng.randrange(side) for _ in "ab") for side in (width, height))
        rng.choice([draw.ellipse, draw.rectangle])((left, top, right, bottom), tuple(rng.choices(range(256), k=3)))
    return picture


def sign(words, width=512, height=256):
    picture = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(picture)
    draw.rectangle((12, 12, width - 12, height - 12), outline="red", width=10)
    draw.text((width / 2, height / 2), words, "black", ImageFont.load_default(width / 9), "mm")
    return picture


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def asking(text, *images):
    parts = [{"type": "image", "image": image} for image in images]
    return {"role": "user", "content": [*parts, {"type": "text", "text": text}]}
