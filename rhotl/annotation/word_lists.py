"""Induces a list of polar words from labelled texts, or audits a model's list."""

import collections
import logging
from collections.abc import Iterable

from etils import epath

from rhotl.classifier.base import get_text_status, stream_explanations
from rhotl.classifier.loading import load
from rhotl.datasets.dataset import Dataset
from rhotl.errors import RhotlError
from rhotl.lexicon.induction import induce_polar_words
from rhotl.lexicon.lists import POLAR_CUES, load_builtin_lexicon
from rhotl.lexicon.tagging import tag_words
from rhotl.reporting.summary import count_flips
from rhotl.tabular.table import Row
from rhotl.tabular.writers import check_table_output, write_table
from rhotl.text.detection import detect_language
from rhotl.text.segmentation import segment_texts
from rhotl.utils.console import format_values, sanitize_text
from rhotl.utils.decoding import STANDARD_STREAM
from rhotl.utils.filesystem import get_suffix

logger = logging.getLogger("rhotl")

_MIN_OCCURRENCE_COUNT = 3  # A mean over fewer occurrences mostly reflects their contexts.


def check_word_list_output(output: epath.PathLike, overwrite: bool) -> None:
    """Raises `RhotlError` unless `output` is writable, in a format that `--lexicon` reads.

    Args:
        output: The table to write.
        overwrite: Whether an existing `output` may be replaced.
    """
    if str(output) != STANDARD_STREAM and get_suffix(output) not in (".csv", ".tsv"):
        raise RhotlError(f"Cannot write a word list to {output}; end its name with .csv or .tsv.")
    check_table_output(output, overwrite)


def write_induced_words(
    dataset: Dataset, output: epath.PathLike, rows: int, overwrite: bool = False
) -> None:
    """Induces polar words and writes them by descending absolute z-score.

    Args:
        dataset: Its training texts and clauses are used; its labels must be ordered.
        output: The table to write.
        rows: Maximum number of words.
        overwrite: Whether to replace an existing `output`.
    """
    if not dataset.ordered:
        raise RhotlError(
            f"Cannot tell which of {format_values(dataset.labels)} is the positive end; give "
            "--label_order, from negative to positive."
        )
    examples = dataset.train + dataset.clauses
    examples = examples.take(
        index for index, text in enumerate(examples.texts) if get_text_status(text) == "ok"
    )
    if len(set(examples.classes.tolist())) < 2:
        raise RhotlError("The texts have fewer than two classes; add texts of another class.")
    language = dataset.language or detect_language(examples.texts)
    segmented = segment_texts(examples.texts, language)
    builtin_lexicon = load_builtin_lexicon(language)
    induced = induce_polar_words(
        segmented, tag_words(segmented, builtin_lexicon), examples.targets
    )[:rows]
    if not induced:
        raise RhotlError(
            f"No word is clearly polar in these {len(examples):,} texts; label more. It takes "
            "some hundreds of each polarity."
        )
    cues = {word: cue.name.lower() for word, cue in builtin_lexicon.cues.items()}
    table: list[Row] = [
        [word, polarity, round(float(z_score), 2), int(text_count), cues.get(word)]
        for word, polarity, z_score, text_count in induced
    ]
    write_table(output, ["word", "polarity", "z_score", "texts", "shipped_as"], table, overwrite)
    counts = collections.Counter(entry.polarity for entry in induced)
    logger.info(
        f"Induced {counts['positive']:,} positive and {counts['negative']:,} negative words."
    )


def write_lexicon_audit(
    model_dir: epath.PathLike,
    texts: Iterable[str],
    output: epath.PathLike,
    rows: int,
    overwrite: bool = False,
) -> None:
    """Writes a model's polar words by descending mean flip probability.

    Args:
        model_dir: Directory of a saved two-level model with flipping.
        texts: Unlabelled texts to measure on.
        output: The table to write.
        rows: Maximum number of words.
        overwrite: Whether to replace an existing `output`.
    """
    from rhotl.classifier.neural import NeuralClassifier  # Deferred, because it imports JAX.

    model = load(model_dir)
    config = model.config
    has_gates = config.spec.has_clause_level and config.flipping and config.key_words
    if not (isinstance(model, NeuralClassifier) and has_gates):
        raise RhotlError(
            f"The model at {model_dir} does not flip words; train one with --model=two_level, "
            "--key_words and --flipping."
        )
    entries = {
        (word, cue.name.lower()) for word, cue in model.lexicon.cues.items() if cue in POLAR_CUES
    }
    frequent_entries = [
        flips
        for flips in count_flips(stream_explanations(model, texts))
        if (flips.word, flips.cue) in entries and flips.occurrence_count >= _MIN_OCCURRENCE_COUNT
    ]
    if not frequent_entries:
        raise RhotlError(
            f"None of the model's polar words occurs {_MIN_OCCURRENCE_COUNT} times; give more "
            "texts, in the model's language."
        )
    table: list[Row] = [
        [
            flips.word,
            flips.cue,
            round(flips.mean_probability, 4),
            flips.flip_count,
            flips.occurrence_count,
            sanitize_text(flips.example),
        ]
        for flips in sorted(frequent_entries, key=lambda flips: -flips.mean_probability)[:rows]
    ]
    columns = ["word", "polarity", "flip_probability", "flipped", "uses", "example"]
    write_table(output, columns, table, overwrite)
    mostly_flipped_count = sum(
        2 * flips.flip_count > flips.occurrence_count for flips in frequent_entries
    )
    logger.info(
        f"Checked {len(frequent_entries):,} entries; {mostly_flipped_count:,} are flipped in "
        "most of their occurrences."
    )
