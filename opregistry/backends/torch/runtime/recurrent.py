"""Recurrent layers. Inputs are [time, batch, features], and weights are ONNX's."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def unroll(
    step: Callable[[int, Tensor, list[Tensor]], list[Tensor]],
    x: Tensor,
    weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None,
    initial: Sequence[Tensor | None],
    lengths: Tensor | None,
    reverse: bool,
) -> tuple[Tensor, ...]:
    """Gives the outputs as [time, direction, batch, hidden], then the last states."""
    zeros = x.new_zeros((x.shape[1], hidden_weight.shape[2]))
    outputs, finals = [], []
    for side in range(weight.shape[0]):
        own_bias = None if bias is None else bias[side].chunk(2)[0]
        inputs = F.linear(x, weight[side], own_bias).unbind()
        states = [zeros if each is None else each[side] for each in initial]
        steps = [zeros] * len(inputs)
        for time in range(len(inputs))[:: -1 if reverse or side else 1]:
            new = step(side, inputs[time], states)
            steps[time] = new[0]
            if lengths is not None:
                live = (time < lengths)[:, None]
                steps[time] = torch.where(live, new[0], 0)
                new = [torch.where(live, each, states[i]) for i, each in enumerate(new)]
            states = new
        if lengths is not None:
            states = [torch.where(lengths[:, None] > 0, each, 0) for each in states]
        outputs.append(torch.stack(steps) if steps else zeros[None][:0])
        finals.append(torch.stack(states))
    return torch.stack(outputs, 1), *torch.stack(finals, 1).unbind()


def can_fuse(x: Tensor, *options: object) -> bool:
    """Whether torch's own kernel for a whole sequence applies."""
    if torch.compiler.is_compiling() or torch.is_autocast_enabled(x.device.type):
        return False
    plain = all(option is None or option is False or option == () for option in options)
    return plain and x.numel() > 0 and x.dtype in (torch.float32, torch.float64)


def fused(
    kernel: Callable[..., tuple[Tensor, ...]],
    order: Sequence[int],
    x: Tensor,
    weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None,
    initial: Sequence[Tensor | None],
) -> tuple[Tensor, ...]:
    """As `unroll`. `order` lists ONNX's gates as torch wants them."""
    sides, size = weight.shape[0], hidden_weight.shape[2]
    bias = x.new_zeros((sides, 2 * weight.shape[1])) if bias is None else bias
    parts = [each[side] for side in range(sides) for each in (weight, hidden_weight)]
    parts += bias.flatten().chunk(2 * sides)
    # cuDNN wants one buffer, with the matrices first.
    gates = [part.chunk(len(order))[gate].flatten() for part in parts for gate in order]
    pieces = torch.split(torch.cat(gates), [part.numel() for part in parts])
    views = [piece.view(parts[index].shape) for index, piece in enumerate(pieces)]
    listed = views if sides == 1 else [views[i] for i in (0, 1, 4, 5, 2, 3, 6, 7)]
    zeros = x.new_zeros((sides, x.shape[1], size))
    states = [zeros if each is None else each.contiguous() for each in initial]
    options = True, 1, 0.0, torch.is_grad_enabled(), sides == 2, False
    y, *last = kernel(x, states if len(states) > 1 else states[0], listed, *options)
    return y.view(*x.shape[:2], sides, size).transpose(1, 2), *last


def clipped(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else x.clamp(-limit, limit)


def from_hidden(h: Tensor, weight: Tensor, bias: Tensor | None, side: int) -> Tensor:
    return F.linear(h, weight[side], None if bias is None else bias[side].chunk(2)[1])


def lstm(
    x: Tensor,
    weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    lengths: Tensor | None = None,
    reverse: bool = False,
    activations: Sequence[Callable[[Tensor], Tensor]] = (),
    clip: float | None = None,
    peepholes: Tensor | None = None,
    coupled: bool = False,
) -> tuple[Tensor, ...]:
    """The gates are in the order input, output, forget, cell."""
    if can_fuse(x, lengths, reverse, activations, clip, peepholes, coupled):
        return fused(
            torch.lstm, (0, 2, 3, 1), x, weight, hidden_weight, bias, [hidden, cell]
        )
    functions = activations or [torch.sigmoid, torch.tanh, torch.tanh] * 2

    def step(side: int, projected: Tensor, states: list[Tensor]) -> list[Tensor]:
        (h, c), (gate, squash, finish) = states, functions[3 * side : 3 * side + 3]
        i, o, f, g = (projected + from_hidden(h, hidden_weight, bias, side)).chunk(4, 1)
        if peepholes is not None:
            to_input, to_output, to_forget = peepholes[side].chunk(3)
            i, f = i + to_input * c, f + to_forget * c
        i = gate(clipped(i, clip))
        f = 1 - i if coupled else gate(clipped(f, clip))
        c = f * c + i * squash(clipped(g, clip))
        o = o if peepholes is None else o + to_output * c
        return [gate(clipped(o, clip)) * finish(c), c]

    return unroll(
        step, x, weight, hidden_weight, bias, [hidden, cell], lengths, reverse
    )


def gru(
    x: Tensor,
    weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None,
    hidden: Tensor | None = None,
    lengths: Tensor | None = None,
    reverse: bool = False,
    activations: Sequence[Callable[[Tensor], Tensor]] = (),
    clip: float | None = None,
    linear_before_reset: bool = False,
) -> tuple[Tensor, ...]:
    """The gates are in the order update, reset, candidate."""
    if can_fuse(x, lengths, reverse, activations, clip, not linear_before_reset):
        return fused(torch.gru, (1, 0, 2), x, weight, hidden_weight, bias, [hidden])
    functions = activations or [torch.sigmoid, torch.tanh] * 2

    def step(side: int, projected: Tensor, states: list[Tensor]) -> list[Tensor]:
        [h], (gate, squash) = states, functions[2 * side : 2 * side + 2]
        z, r, n = projected.chunk(3, 1)
        own_z, own_r, own_n = from_hidden(h, hidden_weight, bias, side).chunk(3, 1)
        z, r = gate(clipped(z + own_z, clip)), gate(clipped(r + own_r, clip))
        if linear_before_reset:
            n = n + r * own_n
        else:
            own_bias = None if bias is None else bias[side].chunk(6)[5]
            n = n + F.linear(r * h, hidden_weight[side].chunk(3)[2], own_bias)
        return [(1 - z) * squash(clipped(n, clip)) + z * h]

    return unroll(step, x, weight, hidden_weight, bias, [hidden], lengths, reverse)


def rnn(
    x: Tensor,
    weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None,
    hidden: Tensor | None = None,
    lengths: Tensor | None = None,
    reverse: bool = False,
    activations: Sequence[Callable[[Tensor], Tensor]] = (),
    clip: float | None = None,
) -> tuple[Tensor, ...]:
    def step(side: int, projected: Tensor, states: list[Tensor]) -> list[Tensor]:
        total = projected + from_hidden(states[0], hidden_weight, bias, side)
        return [
            (activations[side] if activations else torch.tanh)(clipped(total, clip))
        ]

    return unroll(step, x, weight, hidden_weight, bias, [hidden], lengths, reverse)
