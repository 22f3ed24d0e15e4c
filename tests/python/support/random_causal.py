"""Seeded random ONNX graphs over a time axis, and a way to stream them in random blocks."""

import numpy as np
import onnx
from graphs import Graph, floats

FAR = 2**62
CHANNELS = 4
LENGTH_STEP = 24  # every graph takes clips of a multiple of this length


class RandomCausal:
    """A chain of layers on [batch, channels, time], some with a residual branch.

    Each layer is a method. Those in SAME_LENGTH keep the length, and those in WHOLE_CLIP cannot be streamed.
    """

    SAME_LENGTH = (
        "causal_conv", "padded_conv", "chomped_conv", "centred_conv", "pointwise", "pool", "recurrent",
        "scan", "cumulative", "running_mean", "shift", "norm", "merged_batch", "down_and_up", "image",
        "within_frames", "repeat_first", "conditioned",
    )  # fmt: skip
    OTHER_LENGTH = (
        "valid_conv",
        "strided_conv",
        "transposed",
        "pad",
        "crop",
        "stft",
        "append",
        "upsample",
        "padded_point",
    )
    WHOLE_CLIP = (
        "subtract_mean",
        "softmax",
        "flip",
        "backwards",
        "over_length",
        "attention",
        "last_frame",
        "halves",
    )

    def __init__(self, seed, whole_clip=None):
        self.random, self.g = np.random.default_rng(seed), Graph()
        self.batch = self.pick(1, 1, 2, 3)
        self.layers = []
        x = self.g.input(floats(self.random, 1), "x", [self.pick(self.batch, "batch"), CHANNELS, "time"])
        self.speaker = self.g.input(floats(self.random, 1), "speaker", [self.batch, CHANNELS, 1])
        outputs = []
        names = [self.pick(*self.SAME_LENGTH) for _ in range(self.pick(1, 2, 3))]
        names += [self.pick(*self.OTHER_LENGTH, *self.SAME_LENGTH) for _ in range(self.pick(0, 1, 2, 3))]
        if whole_clip:
            names.insert(self.pick(0, 1), whole_clip)
        for name in names:
            y = getattr(self, name)(x)
            x = self.g.Add(x, self.g.Tanh(y)) if name in self.SAME_LENGTH and self.pick(0, 1) else y
            outputs += [x] * self.pick(0, 0, 0, 1)
            self.layers.append(name)
        self.onnx = self.g.model(*(self.g.Identity(each) for each in [x, *outputs]))

    def clip(self):
        length = LENGTH_STEP * self.pick(4, 5) + self.pick(0, 0, 1, 7, 14)
        return {
            "x": floats(self.random, self.batch, CHANNELS, length),
            "speaker": floats(self.random, self.batch, CHANNELS, 1),
        }

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def weights(self, *shape):
        return floats(self.random, *shape, scale=0.4)

    def size(self, x, axis):
        return self.g.Shape(x, start=axis, end=axis + 1)

    def conv(self, x, kernel, pads, dilation=1, stride=1):
        groups = self.pick(1, 1, 2, CHANNELS)
        filters, bias = self.weights(CHANNELS, CHANNELS // groups, kernel), self.weights(CHANNELS)
        return self.g.Conv(x, filters, bias, pads=pads, dilations=[dilation], strides=[stride], group=groups)

    def kernel(self):
        kernel, dilation = self.pick(2, 3, 4), self.pick(1, 1, 2, 3)
        return kernel, dilation, (kernel - 1) * dilation

    def causal_conv(self, x):
        kernel, dilation, reach = self.kernel()
        return self.conv(x, kernel, [reach, 0], dilation)

    def padded_conv(self, x):
        kernel, dilation, reach = self.kernel()
        after = self.pick(0, 0, 1, reach)
        mode = self.pick("constant", "constant", "reflect", "edge")
        return self.conv(
            self.g.Pad(x, [0, 0, reach - after, 0, 0, after], self.pick(None, 0.5), mode=mode),
            kernel,
            [0, 0],
            dilation,
        )

    def chomped_conv(self, x):
        kernel, dilation, reach = self.kernel()
        return self.g.Slice(
            self.conv(x, kernel, [reach, reach], dilation), [0], self.pick([-reach], self.size(x, 2)), [2]
        )

    def centred_conv(self, x):
        kernel, dilation, reach = self.kernel()
        return self.conv(x, kernel, [reach // 2, reach - reach // 2], dilation)

    def pointwise(self, x):
        return self.g.Gelu(self.conv(x, 1, [0, 0]))

    def pool(self, x):
        pads = self.pick([2, 0], [1, 1])
        if self.pick(0, 1):
            return self.g.MaxPool(x, kernel_shape=[3], pads=pads)
        return self.g.AveragePool(x, kernel_shape=[3], pads=pads, count_include_pad=self.pick(0, 1))

    def recurrent(self, x, direction="forward"):
        op, gates = self.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
        shape = self.g.Concat([1], self.size(x, 0), [CHANNELS], axis=0)
        first = self.pick(
            None,
            self.g.Expand(self.weights(1, 1, CHANNELS), shape),
            self.g.Transpose(self.speaker, perm=[2, 0, 1]),
        )
        lengths = self.pick(
            None, self.g.Cast(self.g.Expand(self.size(x, 2), self.size(x, 0)), to=onnx.TensorProto.INT32)
        )
        w, r = (self.weights(1, gates * CHANNELS, CHANNELS) for _ in range(2))
        y = getattr(self.g, op)(
            self.g.Transpose(x, perm=[2, 0, 1]),
            w,
            r,
            None,
            lengths,
            first,
            hidden_size=CHANNELS,
            direction=direction,
        )
        return self.g.Transpose(self.g.Squeeze(y, [1]), perm=[1, 2, 0])

    def scan(self, x, axis=2):
        body = Graph(self.g.fresh() + "_")
        state, frame = (body.input(np.float32(0), shape=[None, None]) for _ in range(2))
        after = body.Tanh(body.Add(body.Mul(state, 0.7), frame))
        first = self.g.Squeeze(self.speaker, [2]) if axis == 2 else self.g.ReduceMax(x, [1], keepdims=0)
        axes = {"scan_input_axes": [axis], "scan_output_axes": [axis]}
        return self.g.Scan(
            first, x, body=body.proto(after, body.Neg(after)), num_scan_inputs=1, outputs=2, **axes
        )[1]

    def within_frames(self, x):
        return self.scan(x, axis=1)

    def cumulative(self, x):
        return self.g.Mul(self.g.CumSum(x, np.int64(2), exclusive=self.pick(0, 1)), 0.1)

    def running_mean(self, x):
        counts = self.g.Range(np.int64(1), self.g.Squeeze(self.g.Add(self.size(x, 2), [1]), [0]), np.int64(1))
        return self.g.Div(self.g.CumSum(x, np.int64(-1)), self.g.Cast(counts, to=onnx.TensorProto.FLOAT))

    def shift(self, x):
        zeros = self.g.ConstantOfShape(self.g.Shape(self.g.Slice(x, [0], [1], [2])))
        return self.g.Concat(self.pick(zeros, self.speaker), self.g.Slice(x, [0], [-1], [2]), axis=2)

    def repeat_first(self, x):
        return self.g.Concat(self.g.Slice(x, [0], [2], [2]), self.g.Slice(x, [0], [-2], [2]), axis=-1)

    def conditioned(self, x):
        repeated = self.pick(
            self.g.Expand(self.speaker, self.g.Shape(x)),
            self.g.Tile(self.speaker, self.g.Concat([1, 1], self.size(x, 2), axis=0)),
        )
        return self.g.Conv(self.g.Concat(x, repeated, axis=1), self.weights(CHANNELS, 2 * CHANNELS, 1))

    def norm(self, x):
        return self.g.Transpose(
            self.g.LayerNormalization(self.g.Transpose(x, perm=[0, 2, 1]), self.weights(CHANNELS)),
            perm=[0, 2, 1],
        )

    def merged_batch(self, x):
        order = self.pick([0, 2, 1], [2, 0, 1])
        now, later = (self.g.Transpose(each, perm=order) for each in (x, self.centred_conv(x)))
        rows = self.g.Add(
            self.g.MatMul(self.g.Reshape(now, [-1, CHANNELS]), self.weights(CHANNELS, CHANNELS)),
            self.g.Reshape(later, [-1, CHANNELS]),
        )
        return self.g.Transpose(self.g.Reshape(rows, self.g.Shape(now)), perm=np.argsort(order).tolist())

    def down_and_up(self, x):
        stride = self.pick(2, 3)
        padding = self.g.Concat([0, 0, 0, 0, 0], self.g.Mod(self.g.Neg(self.size(x, 2)), [stride]), axis=0)
        if self.pick(0, 1):
            hops = self.g.Reshape(self.g.Pad(x, padding), [0, CHANNELS, -1, stride])
            y = self.g.Reshape(self.g.MatMul(hops, self.weights(stride, stride)), [0, CHANNELS, -1])
        else:
            y = self.g.ConvTranspose(
                self.conv(x, 4, [3, 0], stride=stride),
                self.weights(CHANNELS, CHANNELS, 2 * stride),
                strides=[stride],
            )
        return self.g.Slice(y, [0], self.size(x, 2), [2])

    def image(self, x):
        wide, dilation = self.pick(3, 24), self.pick(1, 2)
        y = self.g.Conv(
            self.g.Transpose(self.g.Unsqueeze(x, [1]), perm=[0, 1, 3, 2]), self.weights(wide, 1, 1, 1)
        )
        before = self.pick(2 * dilation, dilation)
        y = self.g.Conv(
            y,
            self.weights(wide, wide, 3, 3) / wide,
            pads=[before, 1, 2 * dilation - before, 1],
            dilations=[dilation, 1],
        )
        return self.g.Transpose(self.g.ReduceMean(y, [1], keepdims=0), perm=[0, 2, 1])

    def valid_conv(self, x):
        return self.conv(x, 3, [0, 0])

    def padded_point(self, x):
        return self.g.Conv(
            x, self.weights(CHANNELS, CHANNELS, 1), self.weights(CHANNELS), pads=[self.pick(0, 2), 1]
        )

    def strided_conv(self, x):
        if self.pick(0, 1):
            return self.g.AveragePool(
                x,
                kernel_shape=[3],
                strides=[2],
                pads=[1, self.pick(0, 1)],
                ceil_mode=self.pick(0, 1),
                count_include_pad=self.pick(0, 1),
            )
        return self.conv(x, self.pick(1, 2, 5), [self.pick(0, 1, 4), self.pick(0, 2)], stride=2)

    def transposed(self, x):
        stride, kernel = self.pick(1, 2, 3), self.pick(1, 2, 4, 6)
        settings = {
            "pads": [self.pick(0, 1), self.pick(0, 2)],
            "output_padding": [self.pick(0, stride - 1)],
            "dilations": [self.pick(1, 2)],
        }
        return self.g.ConvTranspose(
            x, self.weights(CHANNELS, CHANNELS, kernel), self.weights(CHANNELS), strides=[stride], **settings
        )

    def pad(self, x):
        mode = self.pick("constant", "reflect", "edge")
        sizes = (-2, 0, 3) if mode == "constant" else (0, 1, 3)
        return self.g.Pad(x, [self.pick(*sizes), self.pick(*sizes)], None, [2], mode=mode)

    def crop(self, x):
        return self.g.Slice(x, [self.pick(0, 3)], [self.pick(-2, FAR)], [-1], [self.pick(1, 2)])

    def append(self, x):
        return self.g.Concat(x, self.speaker, axis=2)

    def upsample(self, x):
        return self.g.Resize(
            x,
            None,
            np.array([1, 1, self.pick(2, 3)], "f4"),
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )

    def stft(self, x):
        signal = self.g.Pad(self.g.ReduceSum(x, [1], keepdims=0), [0, 3, 0, 3], mode="reflect")
        spectra = self.g.STFT(self.g.Unsqueeze(signal, [2]), np.int64(self.pick(2, 3)), self.weights(6))
        return self.g.Transpose(self.g.ReduceL1(spectra, [3], keepdims=0), perm=[0, 2, 1])

    def subtract_mean(self, x):
        return self.g.Sub(x, self.g.ReduceMean(x, [2]))

    def softmax(self, x):
        return self.g.Softmax(x, axis=2)

    def flip(self, x):
        return self.g.Slice(x, [-1], [-FAR], [2], [-1])

    def backwards(self, x):
        return self.recurrent(x, "reverse")

    def over_length(self, x):
        return self.g.Div(x, self.g.Cast(self.size(x, 2), to=onnx.TensorProto.FLOAT))

    def attention(self, x):
        return self.g.MatMul(x, self.g.MatMul(self.g.Transpose(x, perm=[0, 2, 1]), x))

    def last_frame(self, x):
        return self.g.Add(x, self.g.Slice(x, [-1], [FAR], [2]))

    def halves(self, x):
        return self.g.Reshape(
            self.g.Transpose(self.g.Reshape(x, [0, CHANNELS, 2, -1]), perm=[0, 1, 3, 2]), [0, CHANNELS, -1]
        )


def blocks_of(random, length, sizes=(0, 1, 1, 2, 3, 5, 16)):
    """Slices of random sizes that cover a clip."""
    first = 0
    while first < length:
        size = int(random.choice(sizes))
        yield slice(first, first + size)
        first += size


def cut(clip, time, block):
    """One block of each input that has a time axis."""
    return {
        name: x[(slice(None),) * time[name] + (block,)] if name in time else x for name, x in clip.items()
    }


def joined(stream, pieces):
    """Each output of the steps and the flush, as for the whole clip."""
    return {
        name: pieces[-1][name] if axis is None else np.concatenate([piece[name] for piece in pieces], axis)
        for name, axis in stream.time_axes.items()
    }


def streamed(stream, clip, time, random, **sizes):
    name, axis = next(iter(time.items()))
    pieces = [
        stream.step(cut(clip, time, block)) for block in blocks_of(random, clip[name].shape[axis], **sizes)
    ]
    return joined(stream, [*pieces, stream.flush()])


def assert_same_bits(ours, whole):
    assert list(ours) == list(whole)
    for name, values in whole.items():
        np.testing.assert_array_equal(ours[name], values, strict=True, err_msg=name)
