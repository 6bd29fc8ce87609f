"""A real vision model in Q8_0, against transformers on its own f32 weights."""

from functools import cache

import numpy as np
import pytest

import webgguf
from tests.support.pictures import asking, shapes, sign
from tests.support.towers import prompt_of
from webgguf.step import FIRST_IMAGE_ID

pytestmark = pytest.mark.heavy

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
MAX_KL = 0.01
SIGNS = {"OPEN": (512, 256), "NO PARKING": (640, 480), "EXIT 42": (300, 300), "FRESH BREAD": (1600, 500)}
SIZES = (512, 512), (640, 480), (480, 640), (37, 53), (1920, 1080), (200, 900), (1001, 333), (400, 1100)
PICTURES = [*(sign(words, *size) for words, size in SIGNS.items()), *map(shapes, *zip(*SIZES, strict=True), range(8))]
# A square takes seconds, so most pictures get one. These settings of webgguf and of transformers ask for the same.
ONE_SQUARE, THREE_SQUARES, USUAL = (64, 512), (192, 1024), (None, 2048)
TILED = 3, 11


def question(index):
    return asking("What does the sign say?" if index < len(SIGNS) else "Describe the image.", PICTURES[index])


@cache
def processor():
    from transformers import AutoTokenizer, Idefics3ImageProcessorPil, Idefics3Processor

    pictures, words = Idefics3ImageProcessorPil.from_pretrained(SMOLVLM), AutoTokenizer.from_pretrained(SMOLVLM)
    return Idefics3Processor(pictures, words, image_seq_len=64, chat_template=words.chat_template)


def their_inputs(index, longest_edge):
    text = processor().apply_chat_template([question(index)], add_generation_prompt=True)
    return processor()(text=text, images=[PICTURES[index]], size={"longest_edge": longest_edge}, return_tensors="pt")


@cache
def oracle():
    import torch
    from transformers import AutoModelForImageTextToText

    return AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32).requires_grad_(False)


@cache
def after_the_prompt(index, longest_edge):
    """Its cache and its last logits, which every back end's answer goes on from."""
    result = oracle()(**their_inputs(index, longest_edge), logits_to_keep=1)
    return result.past_key_values, result.logits


def their_logprobs(index, longest_edge, tokens):
    import torch

    past, first = after_the_prompt(index, longest_edge)
    rest = oracle()(torch.tensor([tokens]), cache=past).logits[:, :-1]
    past.crop(-len(tokens))
    return torch.cat([first, rest], 1)[0].double().log_softmax(-1).numpy()


def kl(expected, top):
    """Over our 20 likeliest tokens, with all the others as one more."""
    ids, found = zip(*top, strict=True)
    p, q = (np.append(chances, max(1e-7, 1 - chances.sum())) for chances in np.exp([expected[list(ids)], found]))
    return np.sum(p * np.log(p / q))


def test_the_prompts_are_those_of_transformers():
    for most, longest_edge in USUAL, ONE_SQUARE:
        with webgguf.load(SMOLVLM, "cpu", max_image_tokens=most) as model:
            for index in range(len(PICTURES)):
                ids, _ = prompt_of(model, [question(index)])
                ids = [processor().image_token_id if token >= FIRST_IMAGE_ID else token for token in ids]
                assert ids == their_inputs(index, longest_edge).input_ids[0].tolist(), (most, index)


@pytest.mark.parametrize("backend", ["cpu", "wasm"])
def test_the_answers_agree_and_the_signs_are_read(backend):
    divergences, answers = [], {}
    plain = [index for index in range(len(PICTURES)) if index not in TILED]
    for (most, longest_edge), indices in (ONE_SQUARE, plain), (THREE_SQUARES, TILED):
        with webgguf.load(SMOLVLM, backend, 512, threads=1, max_image_tokens=most) as model:
            for index in indices:
                pieces = list(model.chat([question(index)], temperature=0, max_tokens=12, logprobs=20))
                assert pieces[-1].usage.prompt_tokens == their_inputs(index, longest_edge).input_ids.shape[1]
                scores = [score for piece in pieces for score in piece.logprobs]
                expected = their_logprobs(index, longest_edge, [score.token for score in scores])
                divergences += [kl(row, score.top) for row, score in zip(expected, scores, strict=True)]
                answers[index] = "".join(piece.text for piece in pieces)
    print(f"mean KL on {backend}: {np.mean(divergences):.4f} over {len(divergences)} tokens", answers)
    assert np.mean(divergences) < MAX_KL
    for index, words in enumerate(SIGNS):
        assert words in answers[index].upper()
