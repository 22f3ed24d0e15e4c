"""Seeded random ONNX graphs over x [batch, 4, time] and two integers, with sizes that follow all of those."""

import numpy as np
from graphs import Graph, floats
from onnx import TensorProto

FAR = 2**62


class RandomGraph:
    """Each method makes a new value [batch, 4, any length] from one such value."""

    def __init__(self, seed, moves=None, count=5):
        self.random, self.graph = np.random.default_rng(seed), Graph()
        g = self.graph
        self.values = [g.input(np.zeros((1, 4, 1), "f4"), "x", ["batch", 4, "time"])]
        if moves is None:
            self.at, self.count = (g.input(np.int64([0]), name) for name in ("at", "count"))
        self.names = self.random.choice(moves or MOVES, count).tolist()
        for name in self.names:
            self.values.append(getattr(self, name)(g, self.values[-1] if self.pick(3) else self.any_value()))
        self.outputs = [g.Identity(value) for value in self.values[1:][-2:]]

    def pick(self, *options):
        return (
            int(self.random.integers(options[0])) if len(options) == 1 else options[self.pick(len(options))]
        )

    def any_value(self):
        return self.values[self.pick(len(self.values))]

    def weights(self, *shape):
        return floats(self.random, *shape, scale=0.4)

    def length(self, g, x):
        return g.Shape(x, start=2)

    def body(self):
        return Graph(self.graph.fresh() + "_")

    # ---- These keep the rows of the batch apart.

    def elementwise(self, g, x):
        return g.Tanh(g.Add(g.Mul(x, self.weights(4, 1)), g.Sigmoid(x)))

    def linear(self, g, x):
        return g.Transpose(g.MatMul(g.Transpose(x, perm=[0, 2, 1]), self.weights(4, 4)), perm=[0, 2, 1])

    def merged_linear(self, g, x):
        order = self.pick([0, 2, 1], [2, 0, 1])
        rows = g.Transpose(x, perm=order)
        y = g.Gemm(g.Reshape(rows, [-1, 4]), self.weights(4, 4), self.weights(4), transB=self.pick(2))
        return g.Transpose(g.Reshape(y, g.Shape(rows)), perm=np.argsort(order).tolist())

    def convolution(self, g, x):
        kernel, dilation, groups = self.pick(1, 2, 3, 5), self.pick(1, 1, 3), self.pick(1, 2, 4)
        reach = (kernel - 1) * dilation
        before = self.pick(reach + 1)
        return g.Conv(
            x,
            self.weights(4, 4 // groups, kernel),
            self.weights(4),
            group=groups,
            dilations=[dilation],
            strides=[self.pick(1, 1, 2, 3)],
            pads=[before, reach - before + self.pick(2)],
        )

    def image_convolution(self, g, x):
        image = g.Conv(g.Unsqueeze(x, [1]), self.weights(3, 1, 3, 3), pads=[1, 1, 1, 1])
        y = g.Conv(
            g.Relu(image), self.weights(1, 3, 3, 2), auto_pad="SAME_UPPER", strides=[1, self.pick(1, 2)]
        )
        return g.Squeeze(y, [1])

    def transposed_convolution(self, g, x):
        return g.ConvTranspose(
            x,
            self.weights(4, 4, 3),
            strides=[self.pick(1, 2)],
            dilations=[self.pick(1, 2)],
            pads=[self.pick(2), self.pick(2)],
        )

    def pool(self, g, x):
        return getattr(g, self.pick("MaxPool", "AveragePool"))(
            x, kernel_shape=[3], pads=[1, 1], strides=[self.pick(1, 2)]
        )

    def pad(self, g, x):
        mode = self.pick("constant", "edge", "reflect", "wrap")
        wide = g.Concat(x, x, x, axis=2) if mode in ("reflect", "wrap") else x
        return g.Pad(wide, [self.pick(3), self.pick(3)], None, [2], mode=mode)

    def concat(self, g, x):
        return g.Concat(x, self.any_value(), axis=2)

    def split_and_swap(self, g, x):
        return g.Concat(*g.Split(x, [1, 3], axis=1, outputs=2)[::-1], axis=1)

    def tail(self, g, x):
        return g.Slice(x, [-self.pick(1, 3, 6)], [FAR], [2], [self.pick(1, 2)])

    def reverse(self, g, x):
        return g.Slice(x, [-1], [-FAR], [2], [-1])

    def last(self, g, x):
        return g.Add(x, g.Unsqueeze(g.Gather(x, self.pick(0, -1), axis=2), [2]))

    def normalize(self, g, x):
        return self.pick(g.Softmax, g.LogSoftmax)(g.Sub(x, g.ReduceMean(x, [2])), axis=self.pick(1, 2))

    def attention(self, g, x):
        other = self.any_value()
        return g.MatMul(other, g.Softmax(g.Einsum(other, x, equation="bcs,bct->bst"), axis=1))

    def positions(self, g, x):
        length = g.Cast(g.Squeeze(self.length(g, x)), to=TensorProto.FLOAT)
        return g.Add(x, g.Div(g.Range(0.0, length, 1.0), length))

    def resize(self, g, x):
        if self.pick(2):
            return g.Resize(
                x, None, np.float32([1, 1, self.pick(2, 1.5)]), mode=self.pick("nearest", "linear")
            )
        sizes = g.Concat(g.Shape(x, end=2), self.length(g, self.any_value()), axis=0)
        return g.Resize(x, None, None, sizes, mode="linear")

    def tile(self, g, x):
        return g.Tile(x, [1, 1, 2])

    def recurrent(self, g, x):
        op, gates = self.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
        state = g.ConstantOfShape(g.Concat([1], g.Shape(x, end=2), axis=0))
        y = getattr(g, op)(
            g.Transpose(x, perm=[2, 0, 1]),
            self.weights(1, 4 * gates, 4),
            self.weights(1, 4 * gates, 4),
            None,
            None,
            state,
            hidden_size=4,
            direction=self.pick("forward", "reverse"),
        )
        return g.Transpose(g.Squeeze(y, [1]), perm=[1, 2, 0])

    def scan(self, g, x):
        body = self.body()
        h, frame = (body.input(np.zeros((1, 4), "f4"), shape=[None, 4]) for _ in range(2))
        after = body.Tanh(body.Add(body.MatMul(h, self.weights(4, 4)), frame))
        start = g.Expand(self.weights(4), g.Shape(x, end=2))
        return g.Scan(
            start,
            x,
            outputs=2,
            body=body.proto(after, body.Identity(after)),
            num_scan_inputs=1,
            scan_input_axes=[2],
            scan_output_axes=[2],
        )[1]

    def branch_on_size(self, g, x):
        long, short = self.body(), self.body()
        return g.If(
            g.Greater(self.length(g, x), [self.pick(1, 4)]),
            then_branch=long.proto(long.Slice(x, [1], [FAR], [2])),
            else_branch=short.proto(short.Concat(x, x, axis=2)),
        )

    # ---- These mix the rows, or depend on how many there are.

    def batch_softmax(self, g, x):
        return g.Softmax(x, axis=0)

    def batch_reverse(self, g, x):
        return g.Slice(x, [-1], [-FAR], [0], [-1])

    def batch_size_as_data(self, g, x):
        return g.Div(x, g.Cast(g.Shape(x, end=1), to=TensorProto.FLOAT))

    def row_numbers(self, g, x):
        rows = g.Range(np.int64(0), g.Gather(g.Shape(x), 0), np.int64(1))
        return g.Add(x, g.Reshape(g.Cast(rows, to=TensorProto.FLOAT), [-1, 1, 1]))

    def scramble(self, g, x):
        return g.Reshape(g.Transpose(x, perm=[1, 0, 2]), g.Shape(x))

    def rare_leak(self, g, x):
        """No trial on small random values would see this."""
        return g.Where(g.Greater(x, 6.0), g.ReduceMax(x, [0]), x)

    def branch_on_batch(self, g, x):
        many, one = self.body(), self.body()
        return g.If(
            g.Equal(g.Shape(x, end=1), [3]),
            then_branch=many.proto(many.Neg(x)),
            else_branch=one.proto(one.Abs(x)),
        )

    # ---- In these, values decide sizes.

    def window(self, g, x):
        start = g.Min(self.at, g.Sub(self.length(g, x), [1]))
        return g.Slice(x, start, g.Add(start, self.count), [2])

    def pad_by_count(self, g, x):
        return g.Pad(x, g.Concat(self.at, self.count, axis=0), None, [2])

    def cut_at_peak(self, g, x):
        peak = g.ArgMax(g.ReduceSum(self.values[0], [0, 1], keepdims=0))
        return g.Slice(x, [0], g.Add(peak, [1]), [2])

    def branch_on_data(self, g, x):
        high, low = self.body(), self.body()
        other = low.Neg(x) if self.pick(2) else low.Concat(x, low.Abs(x), axis=2)
        return g.If(
            g.Greater(g.ReduceSum(self.values[0], keepdims=0), 0.0),
            then_branch=high.proto(high.Sin(x)),
            else_branch=low.proto(other),
        )

    def growing_loop(self, g, x):
        body = self.body()
        trip, go = body.input(np.int64(0)), body.input(True)
        prefix = body.input(np.zeros((1, 4, 1), "f4"), shape=[None] * 3)
        row = body.ReduceMean(body.Slice(prefix, [0], body.Add(trip, [1]), [2]), [2])
        return g.Loop(
            g.Squeeze(self.at), True, x, body=body.proto(body.Identity(go), body.Concat(prefix, row, axis=2))
        )

    def stopping_loop(self, g, x):
        body = self.body()
        trip, _ = body.input(np.int64(0)), body.input(True)
        frame = body.Gather(x, trip, axis=2)
        goes_on = body.Less(
            body.ReduceSum(body.Gather(self.values[0], 0, axis=2), keepdims=0),
            body.Sub(2.0, body.Cast(trip, to=TensorProto.FLOAT)),
        )
        frames = g.Loop(g.Squeeze(self.length(g, x)), True, body=body.proto(goes_on, frame))
        return g.Transpose(frames, perm=[1, 2, 0])


_METHODS = list(vars(RandomGraph))


def _between(first, last):
    return _METHODS[_METHODS.index(first) : _METHODS.index(last) + 1]


KEEP_ROWS_APART = _between("elementwise", "branch_on_size")
MIX_ROWS = _between("batch_softmax", "branch_on_batch")
MOVES = KEEP_ROWS_APART + MIX_ROWS + 2 * _between("window", "stopping_loop")
