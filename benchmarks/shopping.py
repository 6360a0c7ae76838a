"""The reviews of `shopping`, by category."""

import functools
import itertools

import numpy as np
import pandas as pd

from rhotl.datasets.builtin import load_dataset
from rhotl.datasets.splits import find_overlaps
from rhotl.utils.download import fetch_file


def load_reviews():
    """Returns columns `cat`, `label` and `review`, in a fixed random order."""
    table = pd.read_csv(fetch_file("shopping/online_shopping_10_cats.zip")).dropna()
    return table.sample(frac=1, random_state=0)


@functools.cache
def load_deduplicated_reviews():
    """Returns distinct reviews that overlap no test text of the three Chinese datasets."""
    table = load_reviews().drop_duplicates("review")
    return table[~find_overlaps(table["review"].tolist(), load_dataset("reviews").test.texts, "zh")]


def repeat_texts(texts, count):
    """Returns `count` texts. A repetition gets one more "!", since inference skips duplicates."""
    repeated = (text + "!" * index for index in itertools.count() for text in texts)
    return list(itertools.islice(repeated, count))


def repeat_reviews(row_count):
    """Returns `load_reviews`, repeated to `row_count` rows as in `repeat_texts`."""
    table = load_reviews()
    rows = table.iloc[np.arange(row_count) % len(table)].reset_index(drop=True)
    return rows.assign(review=repeat_texts(table["review"], row_count))
