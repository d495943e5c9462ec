"""Simulated bags of words: sparse rows of varying length, with power-law column frequencies."""

import numpy as np
from scipy import sparse

TOPICS = 30
# The share of a document's words that come from its topic. They make columns correlated.
ON_TOPIC = 0.4
# Frequency falls as 1 / (rank + this), which is Zipf's law without the few commonest words.
RANK_OFFSET = 5
# Words repeat within a document, so draw this many for each nonzero, and thin them afterwards.
WORDS_PER_NONZERO = 1.4


def counts(rng, n, p, nonzeros):
    lengths = rng.lognormal(sigma=0.7, size=n)
    lengths = np.ceil(lengths * (WORDS_PER_NONZERO * nonzeros / lengths.sum())).astype(int)
    rows = np.repeat(np.arange(n, dtype=np.int32), lengths)
    ranks = (RANK_OFFSET * ((1 + p / RANK_OFFSET) ** rng.random(len(rows)) - 1)).astype(np.int32)
    # A topic starts the same law at another word.
    starts = rng.integers(p, size=TOPICS, dtype=np.int32)[rng.integers(TOPICS, size=n)]
    ranks += starts[rows] * (rng.random(len(rows)) < ON_TOPIC)
    columns = rng.permutation(p).astype(np.int32)[ranks % p]
    X = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(n, p))
    X.data[rng.choice(X.nnz, max(X.nnz - nonzeros, 0), replace=False)] = 0
    X.eliminate_zeros()
    return X


def tf_idf(rng, n, p, nonzeros):
    """Counts times inverse document frequency, in rows of unit length."""
    X = counts(rng, n, p, nonzeros)
    X.data *= 1 + np.log(n / X.count_nonzero(axis=0)[X.indices])
    X.data /= np.repeat(sparse.linalg.norm(X, axis=1), np.diff(X.indptr))
    return X
