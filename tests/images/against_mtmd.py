"""Vision towers against llama.cpp, on the files of its converter. `make test-llama-cpp` runs this."""

import shutil
import subprocess
import sys

import jinja2
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import webgguf
from tests.convert.newest_llama_cpp import LIBRARIES, ROOT, SOURCE
from tests.support.llama_cpp import build_reader
from tests.support.pictures import asking, shapes
from tests.support.towers import FAMILIES, TEMPLATE, tower_files

SIZES = {
    "idefics3": [(96, 64), (64, 96)],
    "gemma3": [(70, 70), (70, 70)],
    "gemma4": [(120, 84), (84, 120)],
    "gemma4-small": [(120, 84), (84, 120)],
    "qwen35": [(80, 64), (56, 80)],
    "lfm2": [(320, 256), (900, 700)],
}


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    headers = [SOURCE / "include", SOURCE / "ggml/include", SOURCE / "tools/mtmd"]
    return build_reader(headers, LIBRARIES, tmp_path_factory.mktemp("reader"), "llama_images")


@pytest.fixture(scope="module")
def their_projectors(tmp_path_factory):
    root = tmp_path_factory.mktemp("theirs")
    folders = {name: shutil.copytree(tower_files(name).model.parent, root / name) for name in FAMILIES}
    for weights in folders["gemma3"] / "model.safetensors", folders["lfm2"] / "model.safetensors":
        tensors = load_file(weights).items()  # it knows only the names in the published checkpoints
        save_file(
            {name.replace("vision_tower.", "vision_tower.vision_model."): each for name, each in tensors}, weights
        )
    subprocess.run([sys.executable, ROOT / "tests/support/their_converter.py", SOURCE, *folders.values()], check=True)
    return {name: folder / "theirs.gguf" for name, folder in folders.items()}


def llama_cpp(reader, name, mmproj, messages, pictures):
    """The prompt's length, and the log-probabilities after it."""
    gap = "\n\n" if name == "gemma3" else ""  # which transformers puts around an image, and llama.cpp leaves out
    template = jinja2.Template(TEMPLATE.replace("IMAGE", f"{gap}<__media__>{gap}"))
    prompt = template.render(messages=messages, add_generation_prompt=True)
    command = [reader, tower_files(name).model, mmproj, FAMILIES[name].max_tokens or 0, prompt]
    for index, picture in enumerate(pictures):
        reader.with_name(f"{index}.rgb").write_bytes(picture.tobytes())
        command += [*picture.size, reader.with_name(f"{index}.rgb")]
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-2000:]
    length, *logits = map(float, done.stdout.split())
    return length, np.array(logits) - np.logaddexp.reduce(logits)


@pytest.mark.parametrize("whose", ["theirs", "ours"])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_agrees_through_a_follow_up(reader, their_projectors, name, whose):
    files = tower_files(name)
    mmproj = their_projectors[name] if whose == "theirs" else files.mmproj
    pictures = [shapes(*size, seed) for seed, size in enumerate(SIZES[name])]
    messages = [
        asking("What is it?", pictures[0]),
        {"role": "assistant", "content": "A fox."},
        asking("And?", pictures[1]),
    ]
    with webgguf.load(
        files.model, "cpu", 1400, "f32", mmproj=mmproj, max_image_tokens=FAMILIES[name].max_tokens
    ) as model:
        for turns in 1, 2:
            asked = messages[: 2 * turns - 1]
            pieces = list(model.chat(asked, max_tokens=1, temperature=0, logprobs=20))
            length, expected = llama_cpp(reader, name, mmproj, asked, pictures[:turns])
            ids, found = zip(*next(score for piece in pieces for score in piece.logprobs).top, strict=True)
            assert pieces[-1].usage.prompt_tokens == length
            np.testing.assert_allclose(found, expected[list(ids)], atol=0.005)
