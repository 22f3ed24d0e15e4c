"""An exported tagger that packs its sentences."""

import numpy as np
import pytest
import torch
from test_export import Function, assert_as_module
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import rondel
import rondel.torch as rt

WORDS = torch.arange(21).view(3, 7)
FULL = (WORDS, torch.tensor([7, 7, 7]))  # no padding, so the example cannot tell packed from padded


class Tagger(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.embed, self.head, self.finish = nn.Embedding(50, 8), nn.Linear(16, 5), finish
        self.lstm = nn.LSTM(8, 8, bidirectional=True)

    def forward(self, words, lengths):
        ids = pack_padded_sequence(words, lengths, batch_first=True, enforce_sorted=False)
        return self.finish(self.head, self.lstm(PackedSequence(self.embed(ids.data), *ids[1:]))[0])


@pytest.fixture(scope="module")
def exported():
    module = Tagger(lambda head, y: head(pad_packed_sequence(y, batch_first=True)[0]))
    return rt.export(module, FULL), module


@pytest.mark.parametrize(("batch", "steps"), [(2, 5), (1, 0), (0, 5), (0, 0)])
def test_empty_sentences_and_batches_give_no_tags(batch, steps, exported):
    feeds = {"words": np.ones((batch, steps), "i8"), "lengths": np.zeros(batch, "i8")}
    assert exported[0].run(feeds)["output"].shape == (batch, 0, 5)


@pytest.mark.parametrize("pool", [lambda y: y.max(0)[0], lambda y: y[-1]])
def test_a_module_that_needs_a_step_says_so(pool):
    model = rt.export(Tagger(lambda head, y: head(pool(pad_packed_sequence(y)[0]))), FULL)
    with pytest.raises(rondel.Error, match="some length is above 0"):
        model.run({"words": WORDS, "lengths": [0, 0, 0]})


def test_the_output_has_a_shape(exported):
    shape = exported[0].outputs[0].shape
    assert (shape[0], shape[2:]) == ("batch", (5,))


def test_int32_ids_are_taken(exported):
    assert_as_module(*exported, (WORDS.int(), torch.tensor([2, 6, 4], dtype=torch.int32)))


def test_a_length_past_the_steps_is_named(exported):
    with pytest.raises(rondel.Error, match="length"):
        exported[0].run({"words": WORDS, "lengths": [8, 1, 1]})


def test_packed_data_may_go_through_ops_on_each_row():
    module = Tagger(lambda head, y: pad_packed_sequence(y._replace(data=head(y.data).softmax(-1)))[0])
    assert_as_module(rt.export(module, FULL), module, (WORDS, torch.tensor([2, 6, 4])))


@pytest.mark.parametrize(
    "finish", [lambda head, y: head(y.data), lambda head, y: head(y.data.reshape(-1, 16).mean(0))]
)
def test_other_uses_of_packed_data_are_refused(finish):
    with pytest.raises(rondel.Error, match=r"data of a PackedSequence .* pad_packed_sequence"):
        rt.export(Tagger(finish), FULL)


def test_resets_may_be_packed():
    def forward(x, lengths, starts, gru):
        x, starts = (pack_padded_sequence(each, lengths) for each in (x, starts))
        return pad_packed_sequence(gru(x, resets=starts)[0])[0]

    def arguments(*lengths):
        shape = lengths[0], len(lengths)
        return torch.randn(*shape, 4), torch.tensor(lengths), torch.rand(shape) > 0.7

    module = Function(forward, rt.GRU(4, 6))
    assert_as_module(rt.export(module, arguments(7, 5, 2)), module, arguments(9, 4))


def test_packed_data_may_lend_its_dtype():
    def finish(head, y):
        return pad_packed_sequence(y)[0] + y.data.new(16).fill_(1) + y.data.new_ones(16)

    module = Tagger(finish)
    assert_as_module(rt.export(module, FULL), module, (WORDS, torch.tensor([2, 6, 4])))


def test_pooling_over_the_steps_prints_nothing(capfd):
    def finish(head, y):
        return nn.functional.adaptive_max_pool1d(pad_packed_sequence(y)[0].permute(1, 2, 0), 1)

    rt.export(Tagger(finish), FULL)
    assert capfd.readouterr().err == ""
