"""Aspect-based sentiment: what each opinion is about, its topic and its polarity."""

from rhotl.aspects.discovery import discover_topics
from rhotl.aspects.extraction import (
    Aspect,
    ReviewAspects,
    extract_review_aspects,
    require_aspect_model,
    warm_up_aspects,
)
from rhotl.aspects.topics import Topic, Topics, load_builtin_topics, read_topics, write_topics

__all__ = [
    "Aspect",
    "ReviewAspects",
    "Topic",
    "Topics",
    "discover_topics",
    "extract_review_aspects",
    "load_builtin_topics",
    "read_topics",
    "require_aspect_model",
    "warm_up_aspects",
    "write_topics",
]
