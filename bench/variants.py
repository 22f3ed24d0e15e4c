"""Times a training step of each variant against the PyTorch loop that it replaces, and checks they agree.

The loop is an efficient one: it uses PyTorch's cell op where the variant allows, and otherwise does the input
GEMM for all steps at once.
"""

import argparse
from collections.abc import Callable
from typing import Any

import torch
from processes import in_own_process
from timing import best_median
from torch import Tensor
from torch.nn import functional

import rondel.torch as rt

STEPS, BATCH, INPUT, HIDDEN = 128, 32, 64, 64
VARIANTS = [
    *(
        (cell, name)
        for name in ("resets", "recurrent_dropout", "layer_norm")
        for cell in ("LSTM", "GRU", "RNN")
    ),
    ("LSTM", "c_sequence"),
]
Step = Callable[[], list[Tensor]]


def cell_op_loop(
    layer: Any, x: Tensor, keep: Tensor | None, mask: Tensor | None
) -> tuple[list[Tensor], list[Tensor]]:
    h = c = x.new_zeros(BATCH, HIDDEN)
    weights = layer.weight_ih_l0, layer.weight_hh_l0, layer.bias_ih_l0, layer.bias_hh_l0
    hs, cs = [], []
    for step, frame in enumerate(x.unbind()):
        if keep is not None:
            h, c = h * keep[step], c * keep[step] if layer.mode == "LSTM" else c
        fed = h if mask is None else h * mask
        if layer.mode == "LSTM":
            h, c = torch.lstm_cell(frame, (fed, c), *weights)
        else:
            h = (torch.gru_cell if layer.mode == "GRU" else torch.rnn_tanh_cell)(frame, fed, *weights)
        hs.append(h)
        cs.append(c)
    return hs, cs


def gate_loop(layer: Any, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    def product(value: Tensor, weight: Tensor, gain: str, bias: Tensor) -> Tensor:
        if not layer.layer_norm:
            return functional.linear(value, weight, bias)
        return functional.layer_norm(functional.linear(value, weight), bias.shape, getattr(layer, gain), bias)

    h = c = x.new_zeros(BATCH, HIDDEN)
    hs = []
    for a in product(x, layer.weight_ih_l0, "gain_ih_l0", layer.bias_ih_l0).unbind():
        r = product(h if mask is None else h * mask, layer.weight_hh_l0, "gain_hh_l0", layer.bias_hh_l0)
        if layer.mode == "LSTM":
            i, f, g, o = (a + r).chunk(4, 1)
            c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
            h = o.sigmoid() * functional.layer_norm(c, [HIDDEN], layer.gain_c_l0, layer.shift_c_l0).tanh()
        elif layer.mode == "GRU":
            (a_gates, a_n), (r_gates, r_n) = a.split(2 * HIDDEN, 1), r.split(2 * HIDDEN, 1)
            reset, update = (a_gates + r_gates).sigmoid().chunk(2, 1)
            h = torch.lerp(torch.addcmul(a_n, reset, r_n).tanh(), h, update)
        else:
            h = (a + r).tanh()
        hs.append(h)
    return hs


def pair(cell: str, variant: str, device: str = "cpu") -> tuple[Step, Step]:
    """Returns two training steps over the same weights: the PyTorch loop's and the Rondel layer's."""
    torch.manual_seed(0)
    options = {
        "layer_norm": variant == "layer_norm",
        "recurrent_dropout": 0.2 * (variant == "recurrent_dropout"),
    }
    layer = getattr(rt, cell)(INPUT, HIDDEN, **options).to(device)
    for name, weight in layer.named_parameters():
        if name.startswith("gain"):
            torch.nn.init.constant_(weight, 0.3)  # at 1 the layer is chaotic, and no two engines agree
    x = torch.randn(STEPS, BATCH, INPUT, device=device)
    resets = torch.rand(STEPS, BATCH, device=device) < 0.05 if variant == "resets" else None

    def with_gradients(outputs: list[Tensor]) -> list[Tensor]:
        upstream = [output.detach() for output in outputs]
        return [*upstream, *torch.autograd.grad(outputs, list(layer.parameters()), upstream)]

    def loop() -> list[Tensor]:
        mask = functional.dropout(x.new_ones(BATCH, HIDDEN), 0.2) if layer.recurrent_dropout else None
        if layer.layer_norm or (cell == "GRU" and mask is not None):  # a GRU's own h is not masked
            return with_gradients([torch.stack(gate_loop(layer, x, mask))])
        hs, cs = cell_op_loop(layer, x, None if resets is None else (~resets)[..., None].float(), mask)
        return with_gradients(
            [torch.stack(hs), torch.stack(cs)] if variant == "c_sequence" else [torch.stack(hs)]
        )

    def fused() -> list[Tensor]:
        if variant == "c_sequence":
            return with_gradients(list(layer(x, return_c_sequence=True)[::2]))
        return with_gradients([layer(x, resets=resets)[0]])

    if variant != "recurrent_dropout":  # the two draw different masks
        for ours, theirs in zip(fused(), loop(), strict=True):
            if not (ours - theirs).norm() <= 2e-4 * theirs.norm():
                raise SystemExit(f"{cell} {variant}: the results differ")
    return loop, fused


def measure() -> list[tuple[float, float]]:
    pairs = [pair(*variant) for variant in VARIANTS]
    return [(best_median(loop, rounds=3), best_median(fused, rounds=3)) for loop, fused in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    times = in_own_process(parser.parse_args().threads, measure)
    print(f"{'variant':24}{'loop ms':>10}{'Rondel ms':>12}{'ratio':>8}")
    for (cell, name), (theirs, ours) in zip(VARIANTS, times, strict=True):
        print(f"{cell + ' ' + name:24}{theirs * 1e3:10.2f}{ours * 1e3:12.2f}{theirs / ours:8.2f}")


if __name__ == "__main__":
    main()
