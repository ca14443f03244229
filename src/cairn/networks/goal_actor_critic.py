"""Networks that map a vector observation and a goal to an action, and their critics."""

from itertools import islice

import torch
from torch import Tensor, nn

from cairn.core.arrays import Array, convert_tensor, get_namespace
from cairn.core.spaces import Spaces

MAX_INFERRED_GOAL_SIZE = 4
MAX_EXPANDED_VALUE = 10.0
MIN_DEVIATION_FRACTION = 0.15  # of an entry's range, so that rare spikes stay in scale
NEAR_GOAL_STEPS = 15.0  # beyond this distance, mostly a goal's direction matters
# Goals and actions are a few inputs among many, which the larger scale offsets.
GOAL_INPUT_SCALE = ACTION_INPUT_SCALE = 3.0
SCORE_SCALE = 10.0  # makes action noise as large for Q values as for continuous actions


class GoalInputs(nn.Module):
    """The state without its desired goal, the offset to a goal, and whether to pursue the task.

    Without `achieved_goal`, the goal space is that of the vector's slowest entries, such as
    positions, each in units of its change per step.
    """

    mean: Tensor
    inverse_deviation: Tensor
    projection: Tensor
    step_length: Tensor
    """The root mean square of one step's change in the goal space."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self._goal_slices = spaces.goal_slices
        self.goal_size = spaces.goal_size or min(spaces.vector_size, MAX_INFERRED_GOAL_SIZE)
        self.size = spaces.vector_size + 2 * self.goal_size + 1
        self.register_buffer("mean", torch.zeros(spaces.vector_size))
        self.register_buffer("inverse_deviation", torch.ones(spaces.vector_size))
        self.register_buffer("projection", torch.eye(spaces.vector_size, self.goal_size))
        self.register_buffer("step_length", torch.ones(()))

    def get_achieved_goals(self, vectors: Array) -> Array:
        if self._goal_slices:
            return vectors[:, self._goal_slices[0]]
        return _expand_tails(vectors) @ convert_tensor(self.projection, vectors)

    def get_desired_goals(self, vectors: Array) -> Array:
        """Without `desired_goal`, a placeholder of the same shape."""
        return vectors[:, self._goal_slices[1] if self._goal_slices else slice(self.goal_size)]

    def fit(self, vectors: Tensor, next_vectors: Tensor) -> None:
        spread = vectors.amax(0) - vectors.amin(0)
        deviation = vectors.std(0, correction=0).maximum(MIN_DEVIATION_FRACTION * spread)
        self.mean[:] = vectors.mean(0)
        self.inverse_deviation[:] = 1 / deviation.where(spread > 0, 1)
        if self._goal_slices:
            self.inverse_deviation[self._goal_slices[1]] = 0
        else:
            self._fit_projection(_expand_tails(vectors), _expand_tails(next_vectors))
        changes = self.get_achieved_goals(next_vectors) - self.get_achieved_goals(vectors)
        self.step_length.copy_(_measure_changes(changes.norm(dim=1)))

    def forward(self, vectors: Tensor, goals: Tensor, is_task: Tensor) -> Tensor:
        # Exploration leads far beyond the random steps that were fitted.
        states = _compute_asinh((vectors - self.mean) * self.inverse_deviation)
        is_task = is_task[:, None]
        offsets = (goals - self.get_achieved_goals(vectors)) * ~is_task
        offsets = offsets / self.step_length
        directions = offsets * (NEAR_GOAL_STEPS**2 + offsets.square().sum(1, keepdim=True)).rsqrt()
        goal_inputs = GOAL_INPUT_SCALE * directions, offsets.asinh(), GOAL_INPUT_SCALE * is_task
        return torch.cat([states, *goal_inputs], 1)

    def _fit_projection(self, vectors: Tensor, next_vectors: Tensor) -> None:
        changes = next_vectors - vectors
        slowness = (vectors.var(0, correction=0) / changes.square().mean(0)).where(
            changes.any(0), 0
        )
        entries = slowness.topk(self.goal_size).indices
        self.projection.zero_()
        self.projection[entries, range(self.goal_size)] = 1 / _measure_changes(changes[:, entries])


def _compute_asinh(values: Tensor) -> Tensor:
    """On a CPU, `Tensor.asinh` takes several times as long."""
    return values.sign() * (values.abs() + (values.square() + 1).sqrt()).log()


def _expand_tails(vectors: Array) -> Array:
    """Undoes the logarithm of an unbounded value, which would shrink distant regions."""
    xp = get_namespace(vectors)
    return xp.sign(vectors) * xp.expm1(abs(vectors).clip(0.0, MAX_EXPANDED_VALUE))


def _measure_changes(changes: Tensor) -> Tensor:
    """The root mean square of the nonzero rows, or 1: rest says nothing about speed."""
    return (changes.square().sum(0) / (changes != 0).sum(0)).sqrt().nan_to_num(1.0)


def make_normalized_mlp(input_size: int, output_size: int, width: int) -> nn.Sequential:
    """Layer normalization bounds the values of unseen actions, which limits overestimation."""
    head = nn.Linear(width, output_size)
    nn.init.orthogonal_(head.weight, gain=0.01)
    nn.init.zeros_(head.bias)
    layers = [
        layer
        for size in (input_size, width)
        for layer in (nn.Linear(size, width), nn.LayerNorm(width), nn.ReLU(inplace=True))
    ]
    return nn.Sequential(*layers, head)


class ContinuousGoalNetwork(nn.Module):
    """A deterministic actor and its critics, as in TD3 (Fujimoto et al., 2018)."""

    def __init__(self, spaces: Spaces, width: int, critic_count: int) -> None:
        super().__init__()
        self.inputs = GoalInputs(spaces)
        self.actor = make_normalized_mlp(self.inputs.size, spaces.action_size, width)
        self.critics = nn.ModuleList(
            make_normalized_mlp(self.inputs.size + spaces.action_size, 1, width)
            for _ in range(critic_count)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.actor(inputs).tanh()

    def to_actions(self, outputs: Array, illegal_actions: Array) -> Array:
        return outputs.clip(-1, 1)

    def compute_values(
        self, inputs: Tensor, actions: Tensor, critic_count: int | None = None
    ) -> Tensor:
        """[critics, batch]"""
        joined = torch.cat([inputs, ACTION_INPUT_SCALE * actions], 1)
        return torch.stack([critic(joined)[:, 0] for critic in islice(self.critics, critic_count)])


class DiscreteGoalNetwork(nn.Module):
    """Critics with a value per action column. The first one is also the actor."""

    def __init__(self, spaces: Spaces, width: int, critic_count: int) -> None:
        super().__init__()
        self.inputs, self._factors = GoalInputs(spaces), spaces.action_factors
        self.critics = nn.ModuleList(
            make_normalized_mlp(self.inputs.size, spaces.action_width, width)
            for _ in range(critic_count)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return SCORE_SCALE * self.critics[0](inputs)

    def to_actions(self, outputs: Array, illegal_actions: Array) -> Array:
        return self._factors.select_best(outputs, illegal_actions)

    def compute_values(self, inputs: Tensor, actions: Tensor) -> Tensor:
        """[critics, batch]"""
        return torch.stack([self._factors.gather(c(inputs), actions) for c in self.critics])


type GoalNetwork = ContinuousGoalNetwork | DiscreteGoalNetwork


def make_goal_network(spaces: Spaces, width: int, critic_count: int) -> GoalNetwork:
    network_type = ContinuousGoalNetwork if spaces.action_size else DiscreteGoalNetwork
    return network_type(spaces, width, critic_count)
