"""The commands that take an encoder."""

import json

import numpy as np

from tests.cli.test_cli import cli, cli_json
from tests.support.encoders import TEXTS, encoder_variant

CPU = ("--backend", "cpu")


def test_embed_gives_the_same_vectors_however_the_texts_arrive(tmp_path):
    file, expected = encoder_variant("bert-dense")
    command, lines, out = ("embed", file, *CPU, "--no-normalize"), tmp_path / "texts.txt", tmp_path / "out.npy"
    lines.write_bytes("\r\n".join([*TEXTS, "", "a", " ", ""]).encode("utf-16"))
    assert "Embedding" in cli(*command, "--file", lines, "-o", out).stderr
    np.testing.assert_allclose(np.load(out)[[0, 1, 2, 3, 4, -1]], [*expected, expected[-1]], atol=1e-4)
    assert len(np.load(out)) == len(TEXTS) + 2  # a blank line keeps its row, unless it ends the file
    np.testing.assert_allclose(cli_json(*command, *TEXTS)["embeddings"], expected, atol=1e-4)
    printed = cli(*command, "--dimensions", 3, stdin="\n".join(TEXTS)).stdout.splitlines()
    np.testing.assert_allclose([*map(json.loads, printed)], expected[:, :3], atol=1e-4)


def test_a_long_line_is_named_before_anything_is_written(tmp_path):
    (out := tmp_path / "out.npy").write_text("kept")
    failed = cli("embed", encoder_variant("bert-dense").file, *CPU, "-o", out, stdin="a\n" + "a " * 999, status=1)
    assert "line 2 has more than the 256 tokens" in failed.stderr
    assert "Embedding" not in failed.stderr
    assert out.read_text() == "kept"


def test_plan_and_bench_take_an_encoder_and_chat_does_not():
    file = encoder_variant("bert-dense").file
    plan, bench = cli_json("plan", file, *CPU), cli_json("bench", file, *CPU, "--runs", 1)
    assert (plan["fits"], plan["kv_bytes"], plan["max_context"]) == (True, 0, 256)
    assert plan["device_bytes"] == bench["device_bytes"]
    assert bench["encode_tps"]["median"] == 256 * bench["texts_per_s"]["median"] > 0
    assert "texts/s" in cli("bench", file, *CPU, "--runs", 1, "-p", 8).stdout
    assert "is an embedding model" in cli("chat", file, *CPU, status=1).stderr
