"""The variants as users write them by hand, from the formulas in docs/variants.md: one sequence at a time."""

import copy

import torch
from helpers import loss_of
from torch.nn.functional import layer_norm
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import rondel
import rondel.torch as rt


def step(module, suffix, x, h, c, mask):
    def get(name):
        return getattr(module, name + suffix, None)

    def product(value, side):
        result, bias = get("weight_" + side) @ value, get("bias_" + side)
        if module.layer_norm:
            return layer_norm(result, result.shape, get("gain_" + side), bias, 1e-5)
        return result if bias is None else result + bias

    a, r = product(x, "ih"), product(h * mask, "hh")
    if module.mode == "GRU":
        a, r = a.view(3, -1), r.view(3, -1)
        reset, update = torch.sigmoid(a[:2] + r[:2])
        return torch.lerp(torch.tanh(a[2] + reset * r[2]), h, update), c
    if module.mode != "LSTM":
        return (torch.relu if module.mode == "RNN_RELU" else torch.tanh)(a + r), c
    i, f, g, o = (a + r).view(4, -1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    seen = layer_norm(c, c.shape, get("gain_c"), get("shift_c"), 1e-5) if module.layer_norm else c
    h = torch.sigmoid(o) * torch.tanh(seen)
    return get("weight_hr") @ h if module.proj_size else h, c


def one_sequence(module, x, h0, c0, resets, masks):
    """y, h, c and each step's c."""
    directions, finals = 1 + module.bidirectional, []
    starts = [0, *(t for t in range(1, len(x)) if resets[t])]
    episodes = [range(begin, end) for begin, end in zip(starts, [*starts[1:], len(x)], strict=True)]
    for layer in range(module.num_layers):
        states = [{}, {}][:directions]
        for reverse in range(directions):
            unit, order = layer * directions + reverse, -1 if reverse else 1
            h, c = h0[unit], c0[unit]
            for index, episode in enumerate(episodes[::order]):
                if index > 0 or (not reverse and resets[0]):
                    h, c = torch.zeros_like(h), torch.zeros_like(c)
                for t in episode[::order]:
                    h, c = states[reverse][t] = step(
                        module, f"_l{layer}" + "_reverse" * reverse, x[t], h, c, masks[unit]
                    )
            finals.append((h, c))
        x, cs = (
            torch.stack([torch.cat([s[t][part] for s in states]) for t in range(len(x))]) for part in (0, 1)
        )
    return x, *(torch.stack(part) for part in zip(*finals, strict=True)), cs


class Drawn:
    """A seeded layer with some variants, and its input."""

    def __init__(self, seed):
        torch.manual_seed(seed)

        def one_in(count):
            return int(torch.randint(count, ())) == 0

        self.seed, kind, choice = seed, ["LSTM", "GRU", "RNN"][seed % 3], seed // 3 % 7 + 1
        extra = (
            {"proj_size": 5}
            if kind == "LSTM" and one_in(2)
            else {"nonlinearity": "relu"}
            if kind == "RNN" and one_in(2)
            else {}
        )
        self.module = getattr(rt, kind)(
            4,
            int(torch.randint(7, 40, ())),
            1 + one_in(2),
            bias=not one_in(4),
            batch_first=one_in(3),
            bidirectional=one_in(2),
            layer_norm=bool(choice & 1),
            recurrent_dropout=0.3 if choice & 2 else 0.0,
            **extra,
        )
        for name, weight in self.module.named_parameters():
            if name.startswith(("gain", "shift_c")):
                torch.nn.init.uniform_(weight, 0.2, 0.7)
        steps, batch, units = 6, 3, self.module.num_layers * (1 + self.module.bidirectional)
        self.x = torch.randn(steps, batch, 4)
        self.h = torch.randn(units, batch, self.module.proj_size or self.module.hidden_size)
        self.c = torch.randn(units, batch, self.module.hidden_size)
        self.resets = torch.rand(steps, batch) < 0.3 if choice & 4 else None
        self.form = ["padded", "lengths", "packed"][int(torch.randint(3, ()))]
        self.lengths = [steps] * batch if self.form == "padded" else [3, 6, 1]

    def _results(self, call, device, dtype):
        module = copy.deepcopy(self.module).to(device, dtype)
        leaves = [
            t.to(device, dtype).requires_grad_() for t in (self.x.clone(), self.h.clone(), self.c.clone())
        ]
        torch.manual_seed(self.seed)
        outputs = [output.cpu() for output in call(module, *leaves)]
        if module.mode != "LSTM":
            outputs, leaves = outputs[:2], leaves[:2]
        self.output = outputs[0]
        gradients = torch.autograd.grad(
            loss_of(outputs), [*leaves, *module.parameters()], create_graph=self.create_graph
        )
        return [*outputs, *(gradient.cpu() for gradient in gradients)]

    create_graph = False

    def by_hand(self):
        def call(module, x, h, c):
            # The layer takes its seed from PyTorch, and draws masks shaped as h.
            generator = rondel.random.Generator(int(torch.randint(2**63 - 1, ())))
            masks = torch.from_numpy(generator.dropout(torch.ones_like(h), module.recurrent_dropout)[0])
            rows = []
            for row, length in enumerate(self.lengths):
                resets = [False] * length if self.resets is None else self.resets[:length, row].tolist()
                y, last_h, last_c, cs = one_sequence(
                    module, x[:length, row], h[:, row], c[:, row], resets, masks[:, row]
                )
                y, cs = (torch.nn.functional.pad(s, (0, 0, 0, len(x) - length)) for s in (y, cs))
                rows.append((y, last_h, last_c, cs))
            return [torch.stack(parts, 1) for parts in zip(*rows, strict=True)]

        return self._results(call, "cpu", torch.float64)

    def by_layer(self, device="cpu", dtype=torch.float32, wrap=lambda module: module):
        def call(module, x, h, c):
            def there(sequence):
                if self.form == "packed":
                    return pack_padded_sequence(sequence, self.lengths, enforce_sorted=False)
                return sequence.transpose(0, 1) if module.batch_first else sequence

            def back(sequence):
                if self.form == "packed":
                    return pad_packed_sequence(sequence)[0]
                return sequence.transpose(0, 1) if module.batch_first else sequence

            options = {
                "resets": None if self.resets is None else there(self.resets),
                "lengths": self.lengths if self.form == "lengths" else None,
            }
            if module.mode != "LSTM":
                y, last = wrap(module)(there(x), h, **options)
                return back(y), last
            y, last, cs = wrap(module)(there(x), (h, c), return_c_sequence=True, **options)
            return back(y), *last, back(cs)

        return self._results(call, device, dtype)
