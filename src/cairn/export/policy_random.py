"""Random draws that become operators of an exported graph."""

import numpy as np
import torch
from scipy.special import zeta
from torch import Tensor

WORD_BITS = 21  # float32 holds such an integer exactly, and three make up 63 bits
MAX_ZIPF_VALUE = 1024

type Size = int | tuple[int, ...]


class TensorGenerator:
    """The methods of `np.random.Generator` that policies call, returning tensors."""

    def random(self, size: Size) -> Tensor:
        return torch.rand(size)

    def standard_normal(self, size: Size) -> Tensor:
        return torch.randn(size)

    def gumbel(self, size: Size) -> Tensor:
        epsilon = torch.finfo().eps
        return -(-self.random(size).clamp(epsilon, 1 - epsilon).log()).log()

    def integers(self, high: int, size: Size) -> Tensor:
        """Word by word, since ONNX draws only floats and `high` may be up to 2**63 - 1."""
        low, middle, top = ((self.random(size) * 2**WORD_BITS).long() for _ in range(3))
        return ((top * 2**WORD_BITS + middle) * 2**WORD_BITS + low) % high

    def zipf(self, exponent: float, size: Size) -> Tensor:
        """By the inverse of the distribution function. Values are clipped to MAX_ZIPF_VALUE."""
        cumulative = 1 - zeta(exponent, np.arange(2, MAX_ZIPF_VALUE + 1)) / zeta(exponent)
        return 1 + (self.random(size)[..., None] >= torch.asarray(cumulative).float()).sum(-1)
