"""Times `rhotl.spark.predict` at one and two workers beside `rhotl predict`.

    python benchmarks/spark.py [--rows=1000000] [--workers 1 2] [--model_dir=DIR]

Each side reads the same Parquet file of `shopping` reviews, repeated but distinct, and writes
Parquet. The command's time includes its start-up. Spark's excludes starting the JVM, and includes
starting the Python workers and loading the model. Spark runs in local mode, on 127.0.0.1.
"""

import argparse
import os
import pathlib
import sys
import tempfile
import time

import pandas as pd
import psutil
from pyspark.sql import SparkSession
from shopping import repeat_reviews
from timing import measure_command

import rhotl
from rhotl.cli.process import enable_compilation_cache

_PARTITIONS_PER_WORKER = 4
_PROJECTED_ROWS = 100_000_000


def time_command(source, output, model_dir):
    flags = [f"--input={source}", f"--output={output}", "--text_column=review"]
    flags += [f"--model_dir={model_dir}"] if model_dir else []
    return measure_command("predict", *flags)[0]


def time_spark(source, output, model_dir, worker_count):
    """Returns the job's seconds, and the resident bytes of the largest Python worker after it."""
    settings = {
        "spark.master": f"local[{worker_count}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.files.minPartitionNum": str(worker_count * _PARTITIONS_PER_WORKER),
        "spark.sql.files.openCostInBytes": "0",
    }
    with SparkSession.builder.config(map=settings).getOrCreate() as spark:
        reviews = spark.read.parquet(str(source))
        start = time.perf_counter()
        rhotl.spark.predict(reviews, "review", model_dir).write.parquet(str(output))
        seconds = time.perf_counter() - start
        children = psutil.Process().children(recursive=True)
        return seconds, max(p.memory_info().rss for p in children if "python" in p.name())


def read_labels(path):
    table = pd.read_parquet(path, columns=["id", "predicted_label"])
    return table.sort_values("id")["predicted_label"].astype("string").fillna("").to_numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--model_dir", help="A Chinese model; the shipped models if unset.")
    flags = parser.parse_args()
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    enable_compilation_cache()  # The command's cache, which the workers inherit.
    table = repeat_reviews(flags.rows)
    table["id"] = range(flags.rows)
    print(f"{flags.rows:,} rows of {table['review'].str.len().mean():.0f} characters on average.\n")
    print(f"| | seconds | rows/s | MB per worker | labels that differ |\n{'|---' * 5}|")
    with tempfile.TemporaryDirectory() as directory:
        source, command_output = (pathlib.Path(directory, n) for n in ("in.parquet", "out.parquet"))
        table.to_parquet(source, index=False, row_group_size=max(flags.rows // 200, 1))
        seconds = time_command(source, command_output, flags.model_dir)
        print(f"| `rhotl predict` | {seconds:.0f} | {flags.rows / seconds:,.0f} | | |", flush=True)
        for worker_count in flags.workers:
            output = pathlib.Path(directory, f"spark_{worker_count}")
            seconds, resident_bytes = time_spark(source, output, flags.model_dir, worker_count)
            mismatch_count = (read_labels(output) != read_labels(command_output)).sum()
            print(
                f"| Spark, `local[{worker_count}]` | {seconds:.0f} | {flags.rows / seconds:,.0f} "
                f"| {resident_bytes / 1e6:.0f} | {mismatch_count} |",
                flush=True,
            )
    core_hours = seconds * worker_count * _PROJECTED_ROWS / flags.rows / 3600
    print(f"\nAt the last row's rate, {_PROJECTED_ROWS:,} rows take {core_hours:.1f} core-hours.")


if __name__ == "__main__":
    main()
