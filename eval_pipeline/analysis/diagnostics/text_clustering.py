"""Clusters texts by meaning, and extracts the keywords that distinguish a cluster."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from eval_pipeline.encoder import SentenceEncoder

MIN_CLUSTER_SIZE = 3
_WORD_PATTERN = re.compile(r"[^\W\d_]{3,}")
_STOP_WORD_TEXT = """\
about after again all also and answer any are aren back been before being but can cannot could
couldn did didn does doesn don for from get good got great had has hasn have haven hello her here him his how
into isn its just know like lot made make more much need not now off one only our out output please really
reply response she should some than thank thanks that the their them then there these they think this those
too use very want was wasn way were what when where which while who why will with won would yet you your"""
_STOP_WORDS = frozenset(_STOP_WORD_TEXT.split())


def cluster_texts(encoder: SentenceEncoder, texts: Sequence[str], max_distance: float) -> list[list[int]]:
    """Return each cluster's indices into `texts`, most central first. The largest cluster is first.

    `max_distance` is the largest mean cosine distance between two clusters that are merged.
    """
    import numpy as np
    from scipy.cluster import hierarchy

    encoded = {text: encoder.encode(text) for text in set(texts)}
    vectors = np.array([encoded[text] for text in texts])
    cluster_ids = hierarchy.fcluster(
        hierarchy.linkage(vectors, "average", "cosine").clip(0), max_distance, "distance"
    )
    groups = []
    for cluster_id in np.unique(cluster_ids):
        members = np.flatnonzero(cluster_ids == cluster_id)
        if len(members) >= MIN_CLUSTER_SIZE:
            similarity = vectors[members] @ vectors[members].mean(axis=0)
            groups.append(members[np.argsort(-similarity, kind="stable")].tolist())
    return sorted(groups, key=lambda members: (-len(members), members[0]))


def _count_words(texts: Sequence[str]) -> Counter[str]:
    return Counter(
        word
        for text in texts
        for word in dict.fromkeys(_WORD_PATTERN.findall(text.lower()))
        if word not in _STOP_WORDS
    )


def extract_keywords(group: Sequence[str], corpus: Sequence[str], max_keywords: int = 4) -> list[str]:
    """Return words that are frequent in `group` and rare in the rest of `corpus`."""
    group_counts, corpus_counts = _count_words(group), _count_words(corpus)
    weights = {
        word: count * math.log(1 + len(corpus) / corpus_counts[word]) * (count / corpus_counts[word]) ** 0.5
        for word, count in group_counts.items()
        if count >= max(2, len(group) / 12)
    }
    by_stem: dict[str, str] = {}
    for word in sorted(weights, key=lambda word: -weights[word]):
        # Deduplicate by stem, as with "refund" and "refunds".
        by_stem.setdefault(re.sub(r"(ing|ed|es|e|s)$", "", word), word)
    return list(by_stem.values())[:max_keywords]
