"""Time and peak memory of the commands that read a table or embeddings, as their input grows.

    python benchmarks/commands.py [--rows 2000 20000] [--only analyze explain]

Each runs in a new process, with the shipped Chinese model and a warm compilation cache. The rows
are `shopping` reviews with a random shop, date and rating. For `neighbours` there are ten random
vectors of size 300 for each row.
"""

import argparse
import contextlib
import pathlib
import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from shopping import load_reviews, repeat_reviews
from timing import measure_command

import rhotl

MODEL = f"--model_dir={pathlib.Path(rhotl.__file__).with_name('pretrained') / 'zh'}"
COMMANDS = {
    "predict_csv": ("predict", "--input=in.csv", "--output=out.csv"),
    "predict_xlsx": ("predict", "--input=in.xlsx", "--output=out.xlsx"),
    "predict_parquet": ("predict", "--input=in.parquet", "--output=out.parquet"),
    "explain_html": ("explain", "--input=in.csv", "--output=out.html"),
    "explain_csv": ("explain", "--input=in.csv", "--output=out.csv"),
    "analyze": ("analyze", "--input=in.csv", "--output=out.html"),
    "clauses": ("clauses", "--input=in.csv", "--output=out.xlsx"),
    "clauses_with_model": ("clauses", MODEL, "--input=in.csv", "--output=out.xlsx"),
    "lexicon": ("lexicon", "--data=in.csv", "--label_column=label", "--output=out.csv"),
    "lexicon_with_model": ("lexicon", MODEL, "--data=in.csv", "--output=out.csv"),
    "neighbours": ("neighbours", "--embeddings=vectors", "word1", "word2"),
}
_WARM_UP_ROWS = 500


def write_inputs(row_count, arguments):
    """Writes the inputs that `arguments` name into the working directory."""
    rng, table = np.random.default_rng(0), repeat_reviews(row_count)[["review", "label"]]
    if row_count == _WARM_UP_ROWS:  # The longest reviews need the other compiled shapes.
        table.loc[:19, "review"] = sorted(load_reviews()["review"], key=len)[-20:]
    table["shop"] = rng.integers(50, size=row_count)
    table["date"] = pd.Timestamp("2023") + pd.to_timedelta(rng.integers(730, size=row_count), "D")
    table["rating"] = rng.integers(1, 6, row_count)
    table.to_csv("in.csv", index=False)
    table.to_parquet("in.parquet", index=False)
    if "--input=in.xlsx" in arguments:
        table.to_excel("in.xlsx", index=False)
    if "--embeddings=vectors" in arguments:
        from rhotl.embeddings.model import Embeddings  # Deferred, to keep the parent small.

        words = [f"word{index}" for index in range(10 * row_count)]
        vectors = rng.standard_normal((len(words), 300), np.float32)
        Embeddings(words, vectors).save("vectors", overwrite=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[2000, 20_000])
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for row_count in (_WARM_UP_ROWS, *flags.rows):
            arguments = [value for name in flags.only for value in COMMANDS[name]]
            with ProcessPoolExecutor(1) as executor:  # A command inherits its parent's peak memory.
                executor.submit(write_inputs, row_count, arguments).result()
            for name in flags.only:
                for path in pathlib.Path().glob("out.*"):
                    path.unlink()
                seconds, gigabytes = measure_command(*COMMANDS[name])
                if row_count in flags.rows:
                    print(f"{name}, {row_count:,}: {seconds:.1f} s, {gigabytes:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
