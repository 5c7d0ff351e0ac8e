"""The tolerances, and measures of logits against the few reference values that are small enough to commit."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

TOP = 5
MAX_TOP_DIFFERENCE = 2e-3  # On the CPU, and for float32 models on the GPU.
MAX_KL_RATIO = 1.5  # For 16-bit and FP8 models on the GPU, to the KL divergence of transformers' run in that type.
MAX_QUANTISED_KL = 5e-3  # For quantised weights, from the same file dequantised.


def bucket_logprobs(logits: NDArray[np.float32], top_ids: NDArray[np.int64]) -> NDArray[np.float64]:
    """[tokens, TOP + 1]: the log-probability of each of `top_ids`, then that of all other tokens together."""
    buckets = np.empty((len(logits), TOP + 1))
    for row, (scores, ids) in enumerate(zip(logits, top_ids, strict=True)):
        weights = np.exp(scores.astype(np.float64) - scores.max())
        buckets[row, :TOP] = weights[ids]
        weights[ids] = 0
        buckets[row, TOP] = weights.sum()
    return np.log(buckets / buckets.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Reference:
    """A reference's distribution after each token. A NaN in the logits makes each measure NaN."""

    top_ids: NDArray[np.int64]  # [tokens, TOP]
    logprobs: NDArray[np.float64]  # [tokens, TOP + 1], as from bucket_logprobs.

    @staticmethod
    def from_logits(logits: NDArray[np.float32]) -> "Reference":
        top_ids = np.stack([np.argsort(-row, kind="stable")[:TOP].copy() for row in logits])
        return Reference(top_ids, bucket_logprobs(logits, top_ids))

    def worst_top_difference(self, logits: NDArray[np.float32]) -> float:
        return float(np.abs(bucket_logprobs(logits, self.top_ids) - self.logprobs)[:, :TOP].max())

    def mean_bucket_kl(self, logits: NDArray[np.float32]) -> float:
        differences = self.logprobs - bucket_logprobs(logits, self.top_ids)
        return float((np.exp(self.logprobs) * differences).sum(axis=1).mean())
