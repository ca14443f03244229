"""The contrastive loss that trains both the frame embedding and the belief embedding."""

from torch import Tensor
from torch.nn import functional as F

TEMPERATURE = 0.1


def normalize(vectors: Tensor) -> Tensor:
    return F.normalize(vectors.float(), dim=-1)


def compute_info_nce(left: Tensor, right: Tensor) -> Tensor:
    """Return the symmetric InfoNCE loss of unit rows, where `left[i]` matches `right[i]`.

    s[i, j] = left[i] . right[j] / TEMPERATURE
    loss    = mean_i((ln sum_j exp s[i, j] + ln sum_j exp s[j, i]) / 2 - s[i, i])
    """
    # Unit rows bound the logits, so one matrix of exponentials serves both directions.
    left = left / TEMPERATURE
    exp_logits = (left @ right.T).exp()
    log_partitions = exp_logits.sum(0).float().log() + exp_logits.sum(1).float().log()
    return (log_partitions / 2 - (left * right).sum(1)).mean()
