"""Times prediction from raw text beside a scikit-learn TF-IDF SVM pipeline.

    python benchmarks/prediction.py [--chinese=DIR] [--english=DIR] [--commands] [--stages]

The models default to the shipped ones. The SVM is fitted on `reviews` or `mr`. The texts
are `shopping` reviews, or sentences of `movie_reviews`. Each time is the minimum of a few
interleaved repetitions; the latency for one text is a mean over 200 texts.
"""

import argparse
import pathlib
import subprocess
import sys
import tempfile
import time
import zipfile

import jax
import joblib
import pandas as pd
from shopping import load_reviews, repeat_texts
from systems import make_svm_pipeline
from timing import measure_min_seconds

import rhotl
from rhotl.classifier.neural import INFERENCE_CHUNK_CHARACTERS
from rhotl.datasets.builtin import load_dataset
from rhotl.features.bucketing import plan_chunked_batches
from rhotl.features.packing import pack_batch
from rhotl.text.normalization import normalize_text
from rhotl.utils.download import fetch_file
from rhotl.utils.iteration import iter_chunks

SHIPPED_MODELS = pathlib.Path(rhotl.__file__).with_name("pretrained")
SIZES = {1: (200, 5), 1_000: (1, 10), 100_000: (1, 2)}  # Batch size: (calls, repetitions).
# The peer of `rhotl predict`. It opens only the file that this script has just written.
SVM_COMMAND = """
import sys, joblib, pandas
model, source, output = sys.argv[1:]
table = pandas.read_csv(source, keep_default_na=False)
table["predicted_label"] = joblib.load(model).predict(table["text"])
table.to_csv(output, index=False)
"""


def load_texts(language):
    if language == "zh":
        return repeat_texts(load_reviews()["review"], max(SIZES))
    with zipfile.ZipFile(fetch_file("movie_reviews/movie_reviews.zip")) as archive:
        files = [archive.read(name) for name in archive.namelist() if name.endswith(".txt")]
    texts = pd.Series([line for file in files for line in file.decode().splitlines()])
    return repeat_texts(texts.sample(frac=1, random_state=0), max(SIZES))


def fit_svm(language):
    dataset = load_dataset("reviews" if language == "zh" else "mr")
    examples = dataset.train + dataset.clauses
    return make_svm_pipeline(language).fit(examples.texts, examples.classes)


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def compare_calls(model, svm, texts):
    print_row("texts", "rhotl, ms", "SVM, ms", "speed ratio")
    for size, (calls, repetitions) in SIZES.items():
        requests = [texts[call * size : (call + 1) * size] for call in range(calls)]
        functions = {
            name: lambda system=system, requests=requests: list(map(system.predict, requests))
            for name, system in (("rhotl", model), ("svm", svm))
        }
        rhotl_time, svm_time = (
            1e3 * elapsed / calls
            for elapsed in measure_min_seconds(functions, repetitions).values()
        )
        print_row(
            f"{size:,}", f"{rhotl_time:,.1f}", f"{svm_time:,.1f}", f"{svm_time / rhotl_time:.2f}×"
        )


def compare_commands(directory, svm, texts):
    def make_command(*arguments):
        arguments = [sys.executable, *map(str, arguments)]
        return lambda: subprocess.run(arguments, check=True, capture_output=True)

    seconds = measure_min_seconds({"help": make_command("-m", "rhotl", "--help")}, 3)
    print(f"rhotl --help: {seconds['help']:.2f} s")
    print_row("rows", "rhotl predict, s", "SVM, s", "speed ratio")
    with tempfile.TemporaryDirectory() as temporary_directory:
        saved, source, output = (
            pathlib.Path(temporary_directory, name) for name in ("svm", "in.csv", "out.csv")
        )
        joblib.dump(svm, saved)
        files = f"--model_dir={directory}", f"--input={source}", f"--output={output}"
        functions = {
            "rhotl": make_command("-m", "rhotl", "predict", *files, "--overwrite"),
            "svm": make_command("-c", SVM_COMMAND, saved, source, output),
        }
        for size in SIZES:
            pd.DataFrame({"text": texts[:size]}).to_csv(source, index=False)
            rhotl_time, svm_time = measure_min_seconds(functions, 2).values()
            print_row(
                f"{size:,}", f"{rhotl_time:.1f}", f"{svm_time:.1f}", f"{svm_time / rhotl_time:.2f}×"
            )


def time_stages(model, texts, repetitions):
    """Times each stage alone, though in a call the last overlaps the others."""
    chunks = list(iter_chunks(texts, INFERENCE_CHUNK_CHARACTERS))

    def featurize_chunks():
        return [model.featurizer.featurize_texts(chunk)[1] for chunk in chunks]

    def pack_batches():
        planned = plan_chunked_batches(featurized, len(texts))
        return [(pack_batch(encoded, plan), plan.shape) for _, encoded, plan in planned]

    featurized = featurize_chunks()
    batches = pack_batches()
    stages = {
        "normalizing": lambda: [normalize_text("\n".join(chunk)) for chunk in chunks],
        "tagging": featurize_chunks,
        "n-grams": lambda: list(map(model._compute_ngram_margins, featurized)),
        "packing": pack_batches,
        "computing": lambda: [
            model.runner.run_batch(*batch).text_logits.block_until_ready() for batch in batches
        ],
    }
    jax.clear_caches()
    start = time.perf_counter()
    stages["computing"]()
    first_call_seconds = time.perf_counter() - start
    seconds = measure_min_seconds(stages, repetitions, warm_up=False)
    seconds["tagging"] -= seconds["normalizing"]
    return seconds, first_call_seconds - seconds["computing"]


def print_stage_times(model, texts):
    for size, (_, repetitions) in SIZES.items():
        seconds, compile_seconds = time_stages(model, texts[:size], repetitions)
        if size == 1:
            print_row("texts", *seconds, "compiling, in a first call")
        total = sum(seconds.values())
        fractions = (f"{elapsed / total:.0%}" for elapsed in seconds.values())
        print_row(
            f"{size:,}",
            *fractions,
            f"{compile_seconds:.1f} s, {compile_seconds / (compile_seconds + total):.0%}",
        )


def compare_model(directory, commands, stages):
    model = rhotl.load(directory)
    texts, svm = load_texts(model.config.language), fit_svm(model.config.language)
    model.warm_up()
    print(f"\n{model}; texts of {sum(map(len, texts)) / len(texts):.0f} characters on average")
    compare_calls(model, svm, texts)
    if stages:
        print_stage_times(model, texts)
    if commands:
        compare_commands(directory, svm, texts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chinese", default=str(SHIPPED_MODELS / "zh"))
    parser.add_argument("--english", default=str(SHIPPED_MODELS / "en"))
    parser.add_argument("--stages", action="store_true", help="also time each stage alone")
    parser.add_argument("--commands", action="store_true", help="also time the commands")
    flags = parser.parse_args()
    for directory in filter(None, (flags.chinese, flags.english)):
        compare_model(directory, flags.commands, flags.stages)


if __name__ == "__main__":
    main()
