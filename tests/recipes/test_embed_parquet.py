"""The recipe for Ray Data, on a cluster of this one machine. Its GPU is the software adapter."""

import runpy
import sys

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.support.encoders import TEXTS, encoder_variant


@pytest.mark.heavy
@pytest.mark.parametrize("gpus", [0, 1])
def test_every_row_gets_its_own_vector(gpus, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    import pyarrow as pa
    import pyarrow.parquet as pq
    import ray

    file, expected = encoder_variant("bert-dense")
    (source := tmp_path / "texts").mkdir()
    for part in range(3):
        rows = {"id": [6 * part + index for index in range(6)], "text": [*TEXTS, None]}
        pq.write_table(pa.table(rows), source / f"{part}.parquet")
    monkeypatch.setattr(sys, "argv", ["embed_parquet.py", str(file), str(source), str(tmp_path / "out")])
    with ray.init("local", num_cpus=3, num_gpus=gpus, include_dashboard=False, _node_ip_address="127.0.0.1"):
        runpy.run_path(str(ROOT / "recipes/embed_parquet.py"), run_name="__main__")

    written = pq.read_table(tmp_path / "out").sort_by("id").to_pydict()
    assert written["text"] == [*TEXTS, None] * 3
    units = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(np.reshape(written["embedding"], (3, 6, -1))[:, :5], [units] * 3, atol=1e-4)
