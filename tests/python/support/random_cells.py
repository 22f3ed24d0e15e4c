"""Seeded random step functions for rt.scan, in any dtype."""

import numpy as np
import torch
from torch.nn import functional as fn

# Each takes values [batch, width], and `w`, which makes or finds a parameter of a given shape.
UNARY = [
    torch.tanh, torch.sigmoid, torch.sin, torch.atan, torch.erf, torch.abs, torch.neg, torch.asinh,
    torch.square, fn.relu, fn.silu, fn.gelu, fn.elu, fn.selu, fn.celu, fn.mish, fn.softplus, fn.softsign,
    fn.logsigmoid, fn.leaky_relu, fn.hardtanh, fn.hardsigmoid, fn.hardswish, fn.relu6, fn.tanhshrink,
    fn.normalize,
    lambda a: a.clamp(-0.5, 0.75),
    lambda a: a.clamp(min=0) ** 2,
    lambda a: (a * a + 1) ** 0.3,
    lambda a: torch.log1p(a * a) - torch.expm1(-a * a),
    lambda a: torch.rsqrt(a * a + 1),
    lambda a: 1 - 2 / (3 + a.cos()),
    lambda a: a.softmax(-1),
    lambda a: a.log_softmax(0),
    lambda a: a - a.logsumexp(-1, keepdim=True),
    lambda a: a - a.mean(-1)[:, None] * a.sum(0),
    lambda a: a * a.amax(1, True) - a.min(1, keepdim=True).values,
    lambda a: a / (1 + a.var(-1, keepdim=True, correction=0)),
    lambda a: a / (1 + a.norm(dim=-1, keepdim=True)),
    lambda a: a.cumsum(-1) / 4,
    lambda a: a * a.tanh().prod(-1, keepdim=True),
    lambda a: a.flip(-1),
    lambda a: a.roll(1, -1),
    lambda a: a[:, torch.arange(a.shape[1]) // 2],
    lambda a: a * a[:, -1, None] + a[0],
    lambda a: a.repeat(1, 2)[:, 1 : 1 + a.shape[1]],
    lambda a: a + (a.sin() - a.sin().detach()),
    lambda a: a.masked_fill(a > 0.5, 0.25),
    lambda a: (a + 1).mul_(0.5).tanh_(),
    lambda a: a.t().contiguous().sigmoid().t(),
]  # fmt: skip
BINARY = [
    torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum,
    lambda a, b: a / (1 + b * b),
    lambda a, b: torch.where((a > 0.1) & ~(b < -0.3), a, b),
    lambda a, b: torch.lerp(a, b, b.sigmoid()),
    lambda a, b: torch.addcmul(a, a, b, value=0.5),
    lambda a, b: (1.5 + a.tanh()) ** b.tanh(),
    lambda a, b: a.clamp(max=b),
    lambda a, b: torch.stack([a, b], 1).mean(1),
    lambda a, b: fn.glu(torch.cat([a, b], -1)),
    lambda a, b: torch.bmm(a[:, :, None], b[:, None]).tanh().mean(2),
    lambda a, b: (a @ b.t()).softmax(-1) @ b,
]  # fmt: skip
WITH_WEIGHTS = [
    lambda a, b, w, n: a @ w(n, n),
    lambda a, b, w, n: fn.linear(a, w(n, n), w(n)),
    lambda a, b, w, n: fn.linear(torch.cat([a, b], -1), w(n, 2 * n)),
    lambda a, b, w, n: torch.mul(*(a @ w(n, 2 * n)).chunk(2, -1)),
    lambda a, b, w, n: torch.sub(*(b @ w(n, 3 * n)).view(-1, 3, n).unbind(1)[::2]),
    lambda a, b, w, n: (a @ (shared := w(n, n))).tanh() @ shared.t(),
    lambda a, b, w, n: torch.einsum("bi,kio->bko", a, w(2, n, n)).sum(1),
    lambda a, b, w, n: torch.einsum("bki,kio->bko", torch.stack([a, b], 1), w(2, n, n))[:, 1],
    lambda a, b, w, n: a * w(n).exp() + w(1),
    lambda a, b, w, n: (a[:, :, None] * w(n, n)).sigmoid().mean(1),
    lambda a, b, w, n: b * (a @ w(n))[:, None],
    lambda a, b, w, n: fn.layer_norm(a, [n], w(n), w(n), 0.1),
    lambda a, b, w, n: fn.rms_norm(a, [n], w(n), 0.1),
    lambda a, b, w, n: fn.prelu(a, w(n)),
]


class RandomCell:
    """`cell(state, frames)` is the step. Its parameters are made on first use, the same in any dtype."""

    def __init__(self, seed, dtype=torch.float32):
        random, self.seed, self.dtype, self.parameters = np.random.default_rng(seed), seed, dtype, {}
        self.batch, self.width, self.steps = (
            int(random.choice(sizes)) for sizes in ([1, 3, 16], [2, 7, 24, 64], [1, 2, 9])
        )
        self.states, sequences = (int(count) for count in random.integers(1, 4, 2))
        self.moves = []
        for known in range(self.states + sequences, self.states + sequences + random.integers(2, 12)):
            kind = [UNARY, BINARY, WITH_WEIGHTS][random.integers(3)]
            self.moves.append(
                (kind, kind[random.integers(len(kind))], *random.integers([known - 2, 0], known))
            )
        self.results = -1 - random.permutation(len(self.moves) + 2)[: self.states + 1]
        self.results[random.integers(len(self.results))] = -1
        self.state = tuple(self.tensor(("state", k), self.batch, self.width) for k in range(self.states))
        self.inputs = tuple(
            self.tensor(("input", k), self.steps, self.batch, self.width) for k in range(sequences)
        )

    def tensor(self, key, *shape, scale=1.0):
        if key not in self.parameters:
            values = np.random.default_rng([self.seed, len(self.parameters)]).standard_normal(
                shape, "f4"
            ) * np.float32(scale)
            self.parameters[key] = torch.from_numpy(values).to(self.dtype).requires_grad_()
        return self.parameters[key]

    def __call__(self, state, frames):
        values = [*state, *frames]
        for k, (kind, move, first, second) in enumerate(self.moves):
            asked = iter(range(9))

            def weight(*shape, k=k, asked=asked):
                return self.tensor((k, next(asked)), *shape, scale=self.width**-0.5)

            count = 1 if kind is UNARY else 2 if kind is BINARY else 4
            values.append(move(*(values[first], values[second], weight, self.width)[:count]))
        return tuple(values[k].tanh() for k in self.results[:-1]), values[self.results[-1]]

    def results_and_gradients(self, scan, **options):
        self(self.state, [x[0] for x in self.inputs])
        state, y = scan(self, self.state, self.inputs, **options)
        outputs = [y, *state][: 1 + self.seed % 4]
        loss = sum(
            (
                each * torch.linspace(-1, 2, each.numel(), dtype=torch.float64).view_as(each).to(self.dtype)
            ).sum()
            for each in outputs
        )
        leaves = list(self.parameters.values())
        return [
            each.detach() for each in (y, *state, *torch.autograd.grad(loss, leaves, materialize_grads=True))
        ]


def plain_loop(step, state, inputs, reverse=False):
    ys = []
    frames = list(inputs) if isinstance(inputs, torch.Tensor) else list(zip(*inputs, strict=True))
    for frame in frames[:: -1 if reverse else 1]:
        state, y = step(state, frame)
        ys.append(y)
    return state, torch.stack(ys[:: -1 if reverse else 1])
