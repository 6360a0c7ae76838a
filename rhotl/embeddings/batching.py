"""Splits the corpus into chunks, and each chunk into batches of shuffled token blocks."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from rhotl.embeddings.config import EmbedConfig
from rhotl.embeddings.corpus import Corpus, compute_keep_probabilities
from rhotl.embeddings.senses import pad_tokens

_MIN_CHUNK_LENGTH = 1 << 17
_MIN_UPDATES_PER_CHUNK = 64
_MIN_UPDATES_PER_EPOCH = 500
# A CPU batch nearly fits in the L2 cache; an accelerator batch amortizes kernel launches.
_CPU_BATCH_SIZE, _ACCELERATOR_BATCH_SIZE = 144, 16_384
_FINAL_LEARNING_RATE_FRACTION = 0.004  # word2vec ends at 0.0001 after starting at 0.025.


class ChunkTokens(NamedTuple):
    """A chunk's tokens before subsampling, from which sense contexts are also computed."""

    words: np.ndarray
    lines: np.ndarray  # -1 marks padding.
    learning_rates: np.ndarray  # [updates]
    update_count: np.ndarray  # Non-padding updates; the capacity assumes no subsampling.


class ChunkBatches(NamedTuple):
    """The blocks of each update of a chunk, sharded over devices."""

    positions: np.ndarray  # [devices, updates, blocks, length], indices into `ChunkTokens`
    phases: np.ndarray  # [devices, updates, blocks]


@dataclasses.dataclass(frozen=True)
class ChunkSampler:
    """Samples chunks of one shape, each determined by the seed, its epoch and its index."""

    corpus: Corpus
    config: EmbedConfig
    keep_probabilities: np.ndarray  # [words]: the probability that subsampling keeps a token
    device_count: int
    blocks_per_update: int
    chunks_per_epoch: int

    def sample_chunk(
        self, epoch: int, index: int, epochs: range
    ) -> tuple[ChunkTokens, ChunkBatches]:
        """Reads, subsamples and batches one chunk.

        Args:
            epoch: the epoch, counted through both stages.
            index: the index of the chunk within the epoch.
            epochs: the epochs of the current stage, over which the learning rate decays.

        Returns:
            The chunk's tokens and its batches.
        """
        config, block_length = self.config, self.config.window + 1
        chunk_length = math.ceil(self.corpus.length / self.chunks_per_epoch)
        order = np.random.default_rng([config.seed, 1, epoch]).permutation(self.chunks_per_epoch)
        words, lines = self.corpus.read_span(int(order[index]) * chunk_length, chunk_length)

        rng = np.random.default_rng([config.seed, 2, epoch, index])
        kept_positions = np.flatnonzero(
            rng.random(len(words), np.float32) < self.keep_probabilities.take(words)
        )
        max_update_count = math.ceil(
            (chunk_length + block_length) / (block_length * self.blocks_per_update)
        )
        positions: np.ndarray
        positions = np.full(
            (max_update_count * self.blocks_per_update, block_length), chunk_length, np.int32
        )
        offset = rng.integers(block_length)
        positions.reshape(-1)[offset : offset + len(kept_positions)] = kept_positions
        block_count = math.ceil((offset + len(kept_positions)) / block_length)
        positions[:block_count] = positions.take(rng.permutation(block_count), axis=0)

        update_count = math.ceil(block_count / self.blocks_per_update)
        chunks_done = index + np.arange(max_update_count) / max(update_count, 1)
        progress = (epoch - epochs.start + chunks_done / self.chunks_per_epoch) / len(epochs)
        initial_learning_rate = (
            config.learning_rate if epochs.start == 0 else config.sense_learning_rate
        )
        learning_rates = initial_learning_rate * np.maximum(
            1 - progress, _FINAL_LEARNING_RATE_FRACTION
        )
        positions = positions.reshape(max_update_count, self.device_count, -1, block_length)
        phases = rng.random(positions.shape[:-1], np.float32)
        words, lines = pad_tokens(words, lines, chunk_length, config.window)
        return (
            ChunkTokens(
                words, lines, learning_rates.astype(np.float32), np.array(update_count, np.int32)
            ),
            ChunkBatches(positions.swapaxes(0, 1), phases.swapaxes(0, 1)),
        )


def make_chunk_sampler(
    corpus: Corpus, config: EmbedConfig, device_count: int, is_cpu: bool
) -> ChunkSampler:
    """Chooses the batch size and the chunk length.

    Args:
        corpus: the encoded corpus.
        config: the hyperparameters.
        device_count: the number of devices on all hosts.
        is_cpu: whether the devices are CPUs.

    Returns:
        The sampler.
    """
    keep_probabilities = compute_keep_probabilities(corpus.counts, config.sample)
    block_length = config.window + 1
    if config.batch_size:
        block_count = math.ceil(min(config.batch_size, corpus.length) / block_length)
    else:
        max_batch_size = _CPU_BATCH_SIZE if is_cpu else _ACCELERATOR_BATCH_SIZE
        batch_size = min(
            max_batch_size, corpus.counts @ keep_probabilities / _MIN_UPDATES_PER_EPOCH
        )
        # A multiple of 8 gives the same batches on one, two, four or eight devices.
        block_count = 8 * math.ceil(batch_size / block_length / 8)
    chunk_length = max(_MIN_CHUNK_LENGTH, _MIN_UPDATES_PER_CHUNK * block_count * block_length)
    block_count = device_count * math.ceil(block_count / device_count)
    return ChunkSampler(
        corpus,
        config,
        keep_probabilities,
        device_count,
        block_count,
        math.ceil(corpus.length / chunk_length),
    )
