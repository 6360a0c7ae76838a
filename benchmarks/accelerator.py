"""Checks and times rhotl on the default JAX device, beside PyTorch (with cuDNN) and gensim.

    python benchmarks/accelerator.py [--parts check training] [--corpus imdb.txt]

Each part runs in its own process and prints as it goes, so a failure loses only that part. Without
the public datasets, the shipped sample is used; without `--corpus`, a synthetic corpus. The exit
status is 1 if a part fails or times out.
"""

import argparse
import collections
import copy
import functools
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import time

import jax
import numpy as np
import optax
import skipgram
import training
from timing import measure_min_seconds
from word_similarity import describe_similarity

import rhotl
from rhotl.cli.process import enable_compilation_cache
from rhotl.embeddings.batching import make_chunk_sampler
from rhotl.embeddings.config import EmbedConfig
from rhotl.embeddings.corpus import open_corpus
from rhotl.embeddings.skipgram import build_tree
from rhotl.embeddings.step import init_global_state, make_chunk_step
from rhotl.errors import RhotlError
from rhotl.features.bucketing import plan_inference_batches
from rhotl.features.packing import pack_batch
from rhotl.inference import InferenceRunner, get_inference_shapes
from rhotl.runtime.devices import DATA_AXIS, describe_devices, make_data_mesh, replicate_tree
from rhotl.runtime.vmap_group import run_vmapped
from rhotl.training.loop import iter_dispatches, make_dispatcher
from rhotl.training.objective import StepHyperparameters

# Matmuls round their operands to 11 bits on a recent GPU, and to 8 bits on a TPU.
TOLERANCES = {"cpu": 1e-5, "gpu": 5e-3, "tpu": 5e-2}
TOPIC_COUNT = 50
TORCH_INFERENCE_BATCH_SIZE = 2048


def select_datasets(names):
    """Returns the datasets that are on disk or can be downloaded, or else the shipped sample."""
    available = []
    for name in names:
        try:
            training.load_reviews(name)
            available.append(name)
        except RhotlError as error:
            print(f"Skipping {name}: {error}")
    return available or ["sample"]


def make_first_workload(flags):
    return training.make_workload(select_datasets(flags.data[:1])[0], flags.hidden_size[0])


def make_synthetic_corpus(word_count):
    """Returns lines of 200 Zipf-distributed words; half of them belong to the line's topic."""
    rng = np.random.default_rng(0)
    ranks = np.exp(rng.random((word_count // 200, 200)) * np.log(25_000)).astype(int)
    topics = rng.integers(TOPIC_COUNT, size=(len(ranks), 1))
    topical_ranks = ranks // TOPIC_COUNT * TOPIC_COUNT + topics
    return np.where(rng.random(ranks.shape) < 0.5, topical_ranks, ranks).astype(str).tolist()


def describe_topic_purity(embeddings):
    """Scores embeddings of the synthetic corpus, in which a word's topic is its residue."""
    matches = [
        int(embeddings.nearest(word, 1)[0].word) % TOPIC_COUNT == int(word) % TOPIC_COUNT
        for word in embeddings.words[:: max(len(embeddings.words) // 200, 1)]
    ]
    return f"nearest neighbour in the same topic: {np.mean(matches):.0%}"


def compare_with_cpu(name, compute_arrays):
    """Raises if `compute_arrays(mesh)`, a tree, differs between one default device and the CPU."""
    results = []
    for device in (jax.devices()[0], jax.devices("cpu")[0]):
        with jax.default_device(device):
            leaves = jax.tree.leaves(compute_arrays(jax.sharding.Mesh([device], (DATA_AXIS,))))
        results.append(np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=np.float64))
    error = np.linalg.norm(results[0] - results[1]) / np.linalg.norm(results[1])
    tolerance = TOLERANCES[jax.default_backend()]
    print(f"{name}: relative error {error:.1e}; tolerance {tolerance:.0e}")
    if not error <= tolerance:
        raise AssertionError(f"{name} differ from the CPU's.")


def check_results(flags):
    """Gradients, logits and Skip-gram updates against the CPU's"""
    if jax.default_backend() == "cpu":
        print("There is no accelerator, so the CPU is compared with itself.")
    workload = make_first_workload(flags)
    batches = workload.make_sampler(1)

    def compute_gradients(mesh):
        hyperparameters = StepHyperparameters.from_config(workload.config, len(batches))
        stacked, count = next(iter_dispatches(batches, 0, 0, mesh))
        state, _ = make_dispatcher(workload.network, mesh)(
            replicate_tree(workload.initial_state, mesh), stacked, min(count, 3), hyperparameters
        )
        return optax.tree.get(state.opt_state, "mu")  # Adam's moving average of the gradients.

    def compute_logits(_):
        runner = InferenceRunner(workload.network, workload.initial_state.variables)
        return runner.compute_logits([workload.encoded], len(workload.encoded))

    with open_corpus(make_synthetic_corpus(50_000), 1) as corpus:
        sampler = make_chunk_sampler(corpus, EmbedConfig(sample=0, batch_size=4096), 1, False)
        tokens, blocks = sampler.sample_chunk(0, 0, range(1))
        tree, initial = jax.device_get((build_tree(corpus.counts, 9), init_global_state(sampler)))

    def compute_skipgram_updates(mesh):
        state = replicate_tree(initial, mesh)
        for start in (0, 4):
            state, _ = make_chunk_step(mesh, 4)(state, tree, tokens, blocks, start)
        return jax.tree.map(np.subtract, jax.device_get(state), initial)

    compare_with_cpu("Gradients of three training steps", compute_gradients)
    compare_with_cpu("Logits", compute_logits)
    compare_with_cpu("Eight Skip-gram updates", compute_skipgram_updates)


def time_training(flags):
    """A training epoch beside PyTorch"""
    names = select_datasets(flags.data)
    training.print_comparison("two_level", names, flags.hidden_size, flags.rounds)


def profile_training(flags):
    """Device kernels per training step"""
    workload = make_first_workload(flags)
    run_epoch, step_count = training.make_rhotl_epoch(workload), len(workload.make_sampler(1))
    seconds = measure_min_seconds({"epoch": run_epoch}, flags.rounds)["epoch"]
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory):
            run_epoch()
        (path,) = pathlib.Path(directory).rglob("*.xplane.pb")
        profile = jax.profiler.ProfileData.from_file(str(path))
    counts, microseconds = collections.Counter(), collections.Counter()
    for plane in profile.planes:
        for line in plane.lines:
            # A GPU has one line per stream; a TPU has one line of operations.
            if plane.name.endswith("PU:0") and line.name.startswith(("Stream", "XLA Ops")):
                for event in line.events:
                    name = re.sub(r"[._]\d+$", "", event.name)[:60]
                    counts[name] += 1 / step_count
                    microseconds[name] += event.duration_ns / 1e3 / step_count
    print(f"{seconds / step_count * 1e6:,.0f} µs per step")
    if not counts:
        print("The trace has no accelerator kernels.")
        return
    print(f"{counts.total():,.0f} kernels per step, with {microseconds.total():,.0f} µs in total")
    print("| kernel | calls per step | µs per step |\n|---|---|---|")
    for name, duration in microseconds.most_common(8):
        print(f"| {name} | {counts[name]:.0f} | {duration:.0f} |")


def time_inference(flags):
    """The network's forward pass beside PyTorch"""
    import torch_networks  # Deferred: the other parts need no PyTorch.

    workload = make_first_workload(flags)
    indices = np.arange(flags.text_count) % len(workload.encoded)
    encoded = workload.encoded.take(indices)
    runner = InferenceRunner(workload.network, workload.initial_state.variables)
    plans = list(plan_inference_batches(encoded, get_inference_shapes()))
    batches = [(jax.device_put(pack_batch(encoded, plan)), plan.shape) for plan in plans]
    functions = {
        "rhotl": lambda: jax.block_until_ready([runner.run_batch(*batch) for batch in batches]),
        "rhotl, with packing and transfers": lambda: runner.compute_logits([encoded], len(encoded)),
    }
    # Sorting by clause length minimizes PyTorch's padding.
    indices = indices[np.argsort(encoded.compute_sizes().max_clause_lengths)]
    torch_batches = [
        torch_networks.collate_batch(workload.encoded, workload.targets, batch_indices)
        for batch_indices in np.array_split(indices, -(-len(indices) // TORCH_INFERENCE_BATCH_SIZE))
    ]
    for layout, network in torch_networks.make_networks(workload.network, workload.config).items():
        functions[f"PyTorch, {layout}"] = torch_networks.make_forward_pass(network, torch_batches)
    for name, seconds in measure_min_seconds(functions, flags.rounds).items():
        print(f"{name}: {len(encoded) / seconds:,.0f} texts/s")


def time_end_to_end(flags):
    """A whole default training run, then inference from raw text"""
    dataset = training.load_reviews(select_datasets(flags.data[:1])[0])
    for description in ("first run in the process", "second run, already compiled"):
        start_time = time.perf_counter()
        model, metrics = rhotl.train_dataset(dataset, epochs=flags.epochs)
        print(
            f"Training, {description}: {time.perf_counter() - start_time:.1f} s; "
            f"{len(metrics['history'])} epochs; "
            f"validation accuracy {metrics['validation']['accuracy']:.3f}"
        )
    texts = np.resize(np.array(dataset.train.texts, object), flags.text_count).tolist()
    for device in dict.fromkeys([jax.devices()[0], jax.devices("cpu")[0]]):
        with jax.default_device(device):
            device_model = copy.copy(model)  # A copy holds no device arrays.
            for text_count, round_count in ((1, 50), (len(texts), 1)):
                predict = functools.partial(device_model.predict, texts[:text_count])
                seconds = measure_min_seconds({"predict": predict}, round_count)["predict"]
                print(
                    f"predict, {text_count:,} texts on {device.platform}: {seconds * 1e3:,.1f} ms"
                )


def time_skipgram(flags):
    """Skip-gram beside gensim on all cores"""
    if flags.corpus:
        sentences, describe_quality = (
            skipgram.tokenize_sources(flags.corpus)[0],
            describe_similarity,
        )
    else:
        sentences, describe_quality = make_synthetic_corpus(flags.word_count), describe_topic_purity
    skipgram.print_comparison(sentences, EmbedConfig(), flags.rounds, describe_quality)


def time_vmapped_runs(flags):
    """An epoch of several runs, one after another and with `--together`"""
    workload = make_first_workload(flags)
    epochs = [training.make_rhotl_epoch(workload) for _ in range(flags.together)]

    def run_together():
        for future in run_vmapped(lambda run_epoch, group: run_epoch(group), epochs):
            future.result()

    functions = {"sequential": lambda: [run() for run in epochs], "together": run_together}
    sequential, together = measure_min_seconds(functions, flags.rounds).values()
    print(
        f"{flags.together} runs: {sequential:.2f} s sequentially, {together:.2f} s together; "
        f"speedup {sequential / together:.1f}×"
    )


PARTS = {
    "check": check_results,
    "training": time_training,
    "profile": profile_training,
    "skipgram": time_skipgram,
    "inference": time_inference,
    "together": time_vmapped_runs,
    "end_to_end": time_end_to_end,
}


def run_parts(flags):
    """Runs each part in a child process, and returns whether all of them succeeded."""
    enable_compilation_cache()
    # PyTorch needs some of the GPU's memory.
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}
    deadline, outcomes = time.monotonic() + flags.timeout, {}
    for index, part in enumerate(flags.parts):
        print(f"\n## {PARTS[part].__doc__}", flush=True)
        start_time = time.monotonic()
        # A part that hangs leaves the later parts at least half of the remaining time.
        timeout = (deadline - start_time) / min(2, len(flags.parts) - index)
        command = [sys.executable, "-u", __file__, *sys.argv[1:], f"--child={part}"]
        try:
            status = subprocess.run(command, env=environment, timeout=timeout).returncode
            outcomes[part] = "failed" if status else "ok"
        except subprocess.TimeoutExpired:
            outcomes[part] = "timed out"
        print(f"({part}: {outcomes[part]}, {time.monotonic() - start_time:.0f} s)", flush=True)
    return set(outcomes.values()) == {"ok"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--timeout", type=float, default=470, help="Seconds for all parts.")
    parser.add_argument("--data", nargs="+", default=["travel", "chnsenticorp"])
    parser.add_argument("--hidden_size", nargs="+", type=int, default=[64, 128])
    parser.add_argument("--corpus", nargs="+", help="English text files for Skip-gram.")
    parser.add_argument("--word_count", type=int, default=4_000_000, help="If there is no corpus.")
    parser.add_argument("--text_count", type=int, default=20_000, help="Texts for inference.")
    parser.add_argument("--together", type=int, default=10, help="Runs under vmap.")
    parser.add_argument("--epochs", type=int, default=30, help="The limit of the whole run.")
    parser.add_argument("--rounds", type=int, default=3, help="Repetitions; Skip-gram's seeds.")
    parser.add_argument("--child", choices=PARTS, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if not flags.child:
        sys.exit(not run_parts(flags))
    print(f"jax {jax.__version__}, {describe_devices(make_data_mesh())}")
    PARTS[flags.child](flags)


if __name__ == "__main__":
    main()
