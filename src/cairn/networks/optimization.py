"""Gradient steps, the TD target, and a base class for networks that train in bursts."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from cairn.core.devices import use_fast_precision

MAX_GRADIENT_NORM = 5.0
FINAL_RATE_FRACTION = 0.1
BETAS = (0.9, 0.99)


def make_adam(network: nn.Module, learning_rate: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(network.parameters(), learning_rate, eps=1e-5, fused=True)


def apply_gradient_step(
    optimizer: torch.optim.Optimizer, loss: Tensor, max_norm: float = MAX_GRADIENT_NORM
) -> None:
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], max_norm, foreach=True)
    optimizer.step()


def compute_td_target(
    reward: Tensor, next_value: Tensor, terminated: Tensor, discount: float
) -> Tensor:
    """r + discount (1 - terminated) V(s'). A truncation is not a termination."""
    return reward + discount * ~terminated * next_value


def copy_weights(network: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in network.state_dict().items()}


class TrainableModule(nn.Module):
    """A network that keeps its weights between calls of `fit`, but not its optimizer."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def make_optimizers(self, learning_rate: float) -> list[torch.optim.Optimizer]:
        return [torch.optim.AdamW(self.parameters(), learning_rate, betas=BETAS, fused=True)]

    def run_gradient_steps(
        self, compute_loss: Callable[[], Tensor], step_count: int, learning_rate: float
    ) -> float:
        """Returns the mean loss over the last tenth of the steps.

        The learning rate warms up over the first tenth, so that a new optimizer does not destroy
        the earlier weights, and then decays linearly.
        """
        tenth = max(step_count // 10, 1)

        def get_rate_factor(step: int) -> float:
            return min((step + 1) / tenth, 1 - (1 - FINAL_RATE_FRACTION) * step / step_count)

        parameters, losses = list(self.parameters()), []
        schedulers = [LambdaLR(o, get_rate_factor) for o in self.make_optimizers(learning_rate)]
        for _ in range(step_count):
            with use_fast_precision(self.device):
                loss = compute_loss()
            for parameter in parameters:
                parameter.grad = None
            loss.backward()
            nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM, foreach=True)
            for scheduler in schedulers:
                scheduler.optimizer.step()
                scheduler.step()
            losses.append(loss.detach())
        return float(torch.stack(losses[-tenth:]).mean())
