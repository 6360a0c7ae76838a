"""The stages of pretraining. Each caches its result in the work directory."""

import contextlib
import dataclasses
import functools
import json
import pathlib
import typing
from collections.abc import Iterator

import numpy as np
import safetensors.numpy

from rhotl.aspects.tagging import HEAD_FILE_NAME
from rhotl.classifier.loading import load
from rhotl.classifier.neural import NeuralClassifier
from rhotl.classifier.serialization import MANIFEST_FILE
from rhotl.config import DOMAINS, POLARITY_LABELS, Config
from rhotl.datasets.builtin import load_dataset
from rhotl.datasets.dataset import Examples
from rhotl.datasets.splits import find_overlaps
from rhotl.distillation.cache import resolve_encoder_directory
from rhotl.features.featurizer import EncodedTexts, Featurizer, TokenizedTexts, split_subwords
from rhotl.features.vocabulary import Vocabulary
from rhotl.pretraining import aspect_head, aspect_sources, linear_teacher, sources, student, teacher
from rhotl.pretraining.corpus import EXCERPT, Corpus, build_corpus
from rhotl.pretraining.refinement import refine_student
from rhotl.runtime.context import RunContext, lock_output_directory
from rhotl.utils.filesystem import write_atomically
from rhotl.utils.iteration import iter_chunks

ENCODERS = {"zh": "google-bert/bert-base-chinese", "en": "FacebookAI/roberta-base"}
_BENCHMARKS = {"zh": DOMAINS, "en": ("mr", "sst_sentences")}
_TEACHER_OPTIONS = {"batch_size": 256, "learning_rate": 6e-5, "max_tokens": 192}
_ACCELERATOR_MICROBATCH_TOKENS = 65_536
_TAGGED_ROW_COUNT, _MAX_TAGGED_CHARACTERS = 120_000, {"zh": 150, "en": 500}
_WEAKLY_LABELLED_CHARACTERS = {"zh": 1_000_000, "en": 2_000_000}
_ANNOTATED_REPEATS, _HEAD_EPOCHS = 2, {"zh": 3, "en": 4}


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """Pretrains the model of `config.language`."""

    config: Config
    data_directory: pathlib.Path
    examples_directory: pathlib.Path  # Model-written examples of this language.
    work_directory: pathlib.Path
    encoder_name: str
    generated_count: int = 200_000
    is_teacher_linear: bool = True  # The encoder then gives only the initial embeddings.

    @property
    def language(self) -> str:
        return str(self.config.language)

    @functools.cached_property
    def benchmark_texts(self) -> list[str]:
        """Every text and clause of the datasets that the weights must not train on."""
        datasets = map(load_dataset, _BENCHMARKS[self.language])
        splits = (split for d in datasets for split in (d.train, d.clauses, d.validation, d.test))
        return [text for split in splits for text in split.texts]

    @functools.cached_property
    def corpus(self) -> Corpus:
        path = self.work_directory / "corpus.parquet"
        if not path.exists():
            seed = self.config.seed
            rows = [
                *sources.read_examples(self.examples_directory, self.generated_count, seed),
                *sources.read_corpora(self.data_directory, self.language),
            ]
            corpus = build_corpus(rows, self.benchmark_texts, self.language, seed)
            with write_atomically(path) as temporary_path:
                corpus.save(pathlib.Path(temporary_path))
        return Corpus.load(path)

    @functools.cached_property
    def tokenized(self) -> TokenizedTexts:
        return student.tokenize_corpus(self.corpus, self.config)

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        path = self.work_directory / "vocabulary.json"
        if not path.exists():
            tokens = student.build_vocabulary(self.tokenized, self.corpus).tokens
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(json.dumps(tokens))
        return Vocabulary(tuple(json.loads(path.read_bytes())))

    @functools.cached_property
    def featurizer(self) -> Featurizer:
        return Featurizer(self.config, student.load_student_lexicon(self.config), self.vocabulary)

    @functools.cached_property
    def encoded(self) -> EncodedTexts:
        return self.featurizer.encode(split_subwords(self.tokenized, self.vocabulary))

    @functools.cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """All that the teacher provides. Its tuned weights are not kept."""
        path = self.work_directory / "teacher_scores.safetensors"
        if not path.exists():
            scores = (
                self._run_linear_teacher()
                if self.is_teacher_linear
                else self._run_encoder_teacher()
            )
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(
                    safetensors.numpy.save(
                        {name: np.array(array, order="C") for name, array in scores.items()}
                    )
                )
        return safetensors.numpy.load_file(path)

    def train_model(self, output: pathlib.Path) -> None:
        """Runs every stage that has not finished, and saves the model in `output`."""
        directory = self.work_directory / "student"
        if not (directory / MANIFEST_FILE).exists():
            weights = (
                student.LINEAR_TEACHER_WEIGHTS
                if self.is_teacher_linear
                else student.ENCODER_WEIGHTS
            )
            inputs = self.corpus, self.encoded, self.featurizer, self.scores, weights
            with _open_stage(directory) as context:
                student.train_student(*inputs, context).save(directory, overwrite=True)
        model = typing.cast(NeuralClassifier, load(directory))
        with _open_stage(self.work_directory / "refinement") as context:
            refined = refine_student(model, self.corpus, self.load_sentences(), context)
            refined.save(output, overwrite=True)

    def load_sentences(self) -> Examples:
        """Returns the model-written texts of the last stage that overlap no benchmark."""
        rows = list(sources.read_written_texts(self.examples_directory / "sentences.tsv"))
        classes = [POLARITY_LABELS.index(row.rating) for row in rows]
        examples = Examples.from_classes([row.text for row in rows], classes, len(POLARITY_LABELS))
        is_excluded = find_overlaps(examples.texts, self.benchmark_texts, self.language)
        return examples.take(np.flatnonzero(~is_excluded))

    def train_aspect_head(self, model_directory: pathlib.Path) -> None:
        """Trains the tagging head on the model in `model_directory`, and saves it there."""
        model = typing.cast(NeuralClassifier, load(model_directory))
        rows = self._select_tagged_rows()
        texts = (self.corpus.texts[row] for row in rows[~self.corpus.is_model_written[rows]])
        reviews = next(iter_chunks(texts, _WEAKLY_LABELLED_CHARACTERS[self.language]))
        annotated = self.load_tagged_texts() * _ANNOTATED_REPEATS
        examples = aspect_head.encode_examples(model, annotated, reviews)
        params = aspect_head.train_head(
            model, examples, _HEAD_EPOCHS[self.language], self.config.seed
        )
        aspect_head.save_head(params, model, model_directory / HEAD_FILE_NAME)

    def load_annotated_examples(self) -> Examples:
        """Returns the Chinese sets' training files, which only the teacher learns from."""
        if self.language != "zh":
            return Examples.from_classes([], [], len(POLARITY_LABELS))
        dataset = load_dataset("reviews")
        return dataset.train + dataset.clauses

    def load_tagged_texts(self) -> list[aspect_sources.TaggedText]:
        """Returns the aspect training sets. Hu and Liu's second zip is held out."""
        written = list(aspect_sources.read_marked_lines(self.examples_directory / "aspects.txt"))
        directory = self.data_directory / "aspects"
        if self.language == "zh":
            return [*written * 3, *aspect_sources.read_diaasq(directory / "diaasq/train.json")]
        products = aspect_sources.read_hu_liu(directory / "hu_liu/product_reviews_1.zip")
        return [
            *written * 3,
            *aspect_sources.read_mams(directory / "mams/MAMS-ATSA/train.xml"),
            *[each for each in products if each.terms] * 2,  # The others hold unmarked terms.
        ]

    def _run_linear_teacher(self) -> dict[str, np.ndarray]:
        directory = resolve_encoder_directory(self.encoder_name)
        from rhotl.distillation.teacher import TeacherEncoder

        encoders = [TeacherEncoder(directory, 3, 0).pool_input_embeddings]
        embeddings = teacher.embed_tokens(
            encoders, self.vocabulary.tokens, self.config.embedding_size
        )
        annotated = self.load_annotated_examples()
        _, features = self.featurizer.featurize_texts(annotated.texts)
        scores = linear_teacher.score_corpus(self.corpus, self.encoded, features, annotated.classes)
        return {**scores, "embeddings": embeddings}

    def _run_encoder_teacher(self) -> dict[str, np.ndarray]:
        directory = resolve_encoder_directory(self.encoder_name)
        import torch

        from rhotl.distillation.teacher import EncoderOptions, TeacherEncoder

        options = EncoderOptions(**_TEACHER_OPTIONS)  # type: ignore[arg-type]
        if torch.accelerator.is_available():
            options = options._replace(microbatch_tokens=_ACCELERATOR_MICROBATCH_TOKENS)
        corpus, encoder = self.corpus, TeacherEncoder(directory, 3, 1.0, options)
        annotated = self.load_annotated_examples()
        teacher.tune_teacher(encoder, corpus, annotated, self.config.seed)
        segmented = self.tokenized.segmented
        text_spans = np.stack([segmented.text_starts[:-1], segmented.text_starts[1:] - 1], axis=1)
        tokens, size = self.vocabulary.tokens, self.config.embedding_size
        scores = {
            "texts": teacher.score_spans(encoder, segmented.normalized_text, text_spans),
            "clauses": teacher.score_spans(
                encoder, segmented.normalized_text, segmented.clause_spans
            ),
            "embeddings": teacher.embed_tokens(
                [encoder.pool_input_embeddings, encoder.pool_hidden_states], tokens, size
            ),
        }
        encoder.release_device()
        return scores

    def _select_tagged_rows(self) -> np.ndarray:
        """Short training reviews for weak labelling, with small sources first."""
        corpus, rng = self.corpus, np.random.default_rng(self.config.seed)
        is_short = np.array(list(map(len, corpus.texts))) <= _MAX_TAGGED_CHARACTERS[self.language]
        rows = np.flatnonzero((corpus.splits == "train") & is_short & (corpus.sources != EXCERPT))
        _, indices, counts = np.unique(
            corpus.sources[rows], return_inverse=True, return_counts=True
        )
        priorities = rng.random(len(rows)) * counts[indices]
        return rows[np.argsort(priorities)[:_TAGGED_ROW_COUNT]].astype(np.int32)


@contextlib.contextmanager
def _open_stage(directory: pathlib.Path) -> Iterator[RunContext]:
    with lock_output_directory(directory, resume=True, overwrite=True) as checkpoints:
        yield RunContext(checkpoints, show_progress=True)
