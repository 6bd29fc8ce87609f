"""Embeds a column of a folder of Parquet files under Ray Data, with an actor for each device.

It joins the cluster at RAY_ADDRESS, or else starts Ray on this machine. Every node needs webgguf and `ray[data]`.
"""

import argparse
from pathlib import Path

import pyarrow as pa
import ray

import webgguf

ROWS_A_CALL = 1024


class Embed:
    """Loads the model once, on the device that Ray gave this actor."""

    def __init__(self, model: str, column: str, threads: int, truncate: bool) -> None:
        # Ray hides other GPUs from CUDA, but Vulkan sees them all, so the actor has to name its own.
        if gpus := ray.get_gpu_ids():
            self.model = webgguf.load(model, "vulkan", device=int(gpus[0]))
        else:
            self.model = webgguf.load(model, "cpu", threads=threads)
        self.column = column
        self.truncate = truncate

    def __call__(self, rows: pa.Table) -> pa.Table:
        texts = rows[self.column].fill_null("").to_pylist()
        vectors = self.model.embed(texts, kind="document", truncate=self.truncate)
        return rows.append_column("embedding", pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]))


def embed_folder(model: str, source: str, target: str, column: str, threads: int, truncate: bool) -> None:
    resources = ray.cluster_resources()
    gpus = int(resources.get("GPU", 0))
    actors = gpus or max(1, int(resources["CPU"] - 1) // threads)  # one CPU is left to read and write
    ray.data.read_parquet(source).map_batches(
        Embed,
        fn_constructor_args=(model, column, threads, truncate),
        compute=ray.data.ActorPoolStrategy(size=actors),
        batch_size=ROWS_A_CALL,
        batch_format="pyarrow",
        num_gpus=1 if gpus else 0,
        num_cpus=0 if gpus else threads,
    ).write_parquet(target, mode=ray.data.SaveMode.ERROR)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hub name, a URL, or a path that every node has")
    parser.add_argument("source", help="a folder of Parquet files, or a URI such as s3://bucket/texts")
    parser.add_argument("target", help="a new folder, which gets the same rows with a column `embedding`")
    parser.add_argument("--column", default="text")
    parser.add_argument("--threads", type=int, default=1, help="of each actor, where there is no GPU")
    parser.add_argument("--truncate", action="store_true", help="cut a text that is too long for the model")
    args = parser.parse_args()
    # An actor has a working folder of its own.
    model = str(Path(args.model).resolve()) if Path(args.model).exists() else args.model
    ray.init(ignore_reinit_error=True)
    embed_folder(model, args.source, args.target, args.column, args.threads, args.truncate)


if __name__ == "__main__":
    main()
