"""Losses, optimisers and the loop, against PyTorch."""

import numpy as np
import pytest
import torch
from graphs import floats
from torch import nn
from torch.nn import functional

import rondel
from rondel import layers, train

RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(0, 11, (50, 6, 10))  # [steps, batch, length]
RULES = {
    train.Sgd(0.3): lambda p: torch.optim.SGD(p, 0.3),
    train.Sgd(0.1, 0.9, 0.01): lambda p: torch.optim.SGD(p, 0.1, 0.9, weight_decay=0.01),
    train.AdamW(0.01): lambda p: torch.optim.AdamW(p, 0.01),
}


def text_net(p=0.0):
    net = layers.chain(
        layers.embedding(8),
        layers.lstm(12, 2, dropout=p, recurrent_dropout=p),
        layers.dropout(p),
        layers.linear(),
    )
    return net.initialize(IDS[0], IDS[0])


@pytest.mark.parametrize("own_loop", [False, True])
@pytest.mark.parametrize("rule", RULES, ids=str)
def test_fifty_steps_follow_pytorch(rule, own_loop):
    net, schedule = text_net(), train.cosine_schedule(50, 5, 0.1)
    peer = nn.ModuleDict(
        {
            "embedding": nn.Embedding(11, 8),
            "lstm": nn.LSTM(8, 12, 2, batch_first=True),
            "linear": nn.Linear(12, 11),
        }
    )
    peer.load_state_dict({name: torch.tensor(value) for name, value in net.parameters.items()})
    theirs = RULES[rule](peer.parameters())
    scheduler, state = torch.optim.lr_scheduler.LambdaLR(theirs, schedule), None
    trainer = train.Trainer(
        net, train.cross_entropy, rule, clip_norm=0.2, schedule=schedule, carry_state=True
    )
    optimizer = train.Optimizer(net.parameters, rule, clip_norm=0.2, schedule=schedule)
    for ids in IDS:
        targets = torch.tensor((ids + 1) % 11)
        y, state = peer.lstm(peer.embedding(torch.tensor(ids)), None if own_loop else state)
        loss = functional.cross_entropy(peer.linear(y).mT, targets)
        state = [each.detach() for each in state]
        theirs.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(peer.parameters(), 0.2)
        theirs.step()
        scheduler.step()
        if own_loop:
            y, backprop = net(ids)
            ours = functional.cross_entropy((logits := torch.tensor(y, requires_grad=True)).mT, targets)
            optimizer.update(backprop(torch.autograd.grad(ours, logits)[0]).parameters)
        assert (ours.item() if own_loop else trainer.step(ids, targets)) == pytest.approx(
            loss.item(), abs=1e-4
        )
    np.testing.assert_allclose(
        net.parameters["lstm.weight_hh_l0"], peer.lstm.weight_hh_l0.detach(), atol=1e-4
    )


def test_the_schedule():
    schedule = train.cosine_schedule(14, 4, 0.2)
    assert [schedule(step) for step in (0, 3, 4, 9, 14, 99)] == pytest.approx([0.25, 1, 1, 0.6, 0.2, 0.2])


@pytest.mark.parametrize("masked", ["no", "lengths", "mask", "both"])
@pytest.mark.parametrize(
    ("loss", "theirs"),
    [
        (train.squared_error, functional.mse_loss),
        (train.absolute_error, functional.l1_loss),
        (train.binary_cross_entropy, functional.binary_cross_entropy_with_logits),
        (train.cross_entropy, functional.cross_entropy),
    ],
)
def test_losses_and_their_masks(loss, theirs, masked):
    x, lengths, mask = floats(RANDOM, 3, 5, 4), np.array([2, 5, 0]), RANDOM.choice([0, 0.5, 2], (3, 5))
    rest = {
        key: value for key, value in {"lengths": lengths, "mask": mask}.items() if masked in (key, "both")
    }
    weights = rest.get("mask", 1) * (np.arange(5) < rest.get("lengths", np.full(3, 5))[:, None])
    is_classes = loss is train.cross_entropy
    y = RANDOM.integers(0, 2, (3, 5)) if is_classes else RANDOM.random((3, 5, 2), "f4")
    net, peer = layers.linear(2).initialize(x), nn.Linear(4, 2)
    peer.load_state_dict({name: torch.tensor(value) for name, value in net.parameters.items()})
    each = theirs(peer(torch.tensor(x)).flatten(0, 1), torch.tensor(y).flatten(0, 1), reduction="none")
    expected = (each.reshape(3, 5, -1).mean(-1) * torch.tensor(weights)).sum() / weights.sum()
    expected.backward()
    y[weights == 0] = -100 if is_classes else np.nan
    assert train.Trainer(net, loss, train.Sgd(1)).step(x, y, **rest) == pytest.approx(
        expected.item(), rel=1e-5
    )
    np.testing.assert_allclose(net.parameters["weight"], (peer.weight - peer.weight.grad).detach(), atol=1e-6)


def test_a_saved_training_graph_replays_exactly(tmp_path):
    trainer = train.Trainer(text_net(0.3), train.cross_entropy, train.AdamW(0.01), carry_state=True)
    trainer.step(IDS[0], IDS[0])
    trainer.to_model(IDS[0], IDS[0]).save(tmp_path / "step.rondel")
    stream = rondel.load(tmp_path / "step.rondel").stream(fixed={"learning_rate": 0.01})
    stream.set_state(trainer.get_state())
    for ids in IDS[:5]:
        assert stream.step({"x": ids, "y": ids})["loss"] == trainer.step(ids, ids)
    np.testing.assert_equal(stream.get_state(), trainer.get_state())


SEQUENCES = [RANDOM.integers(0, 11, length) for length in RANDOM.integers(1, 30, 40)]


@pytest.mark.parametrize("serial", [False, True])
def test_a_run_that_is_stopped_again_and_again_has_the_same_bits(serial, tmp_path):
    data = (
        train.pieces_of(IDS.ravel()[:400], IDS.ravel()[1:401], 4, 12)
        if serial
        else train.ragged(SEQUENCES, SEQUENCES)
    )

    def run(threads, **options):
        trainer = train.Trainer(
            text_net(0.2), train.cross_entropy, train.AdamW(0.02), carry_state=serial, threads=threads
        )
        return train.fit(trainer, data, 3, 6, validation=data, **options), trainer.layer.parameters

    def interrupt(_, calls=[]):  # noqa: B006
        calls.append(None)
        if len(calls) % 3 == 0:
            raise KeyboardInterrupt

    stops = 0
    while stops < 100:
        try:
            resumed = run(1 + stops % 3, checkpoint=tmp_path / "c", resume=True, on_progress=interrupt)
            break
        except KeyboardInterrupt:
            stops += 1
    assert stops > 8
    np.testing.assert_equal(resumed, run(1))
    assert resumed[0].history[-1].training < resumed[0].history[0].training


def test_early_stopping_keeps_the_best_parameters():
    x = floats(RANDOM, 64, 3)
    trainer, held_out = (
        train.Trainer(layers.linear().initialize(x, x), rule=train.Sgd(0.1)),
        train.rows_of(x, 0.5 * x),
    )
    result = train.fit(trainer, train.rows_of(x, x), 100, validation=held_out, patience=2)
    assert 1 < result.best_epoch == len(result.history) - 2
    assert train.evaluate(trainer, held_out) == min(epoch.validation for epoch in result.history)


def test_whole_sequences_are_classified():
    net = layers.chain(
        layers.embedding(8, 11), layers.gru(16), layers.last_step(), layers.linear(2)
    ).initialize(IDS[0])
    data = train.ragged(SEQUENCES, [each[-1] % 2 for each in SEQUENCES])
    assert (
        train.fit(train.Trainer(net, train.cross_entropy, train.AdamW(0.03)), data, 15, 8)
        .history[-1]
        .training
        < 0.05
    )


def test_nan_stops_the_run_and_keeps_what_was_good(tmp_path):
    x = floats(RANDOM, 8, 3)
    y = np.where(np.arange(8)[:, None] == 5, np.nan, x)
    trainer = train.Trainer(layers.linear().initialize(x, x))
    with pytest.raises(rondel.Error, match="the loss is NaN at step 6"):
        train.fit(
            trainer, train.rows_of(x, y), 1, 1, shuffle=False, checkpoint=tmp_path / "c", checkpoint_seconds=0
        )
    saved = rondel.load_safetensors(tmp_path / "c")
    assert saved["trainer.optimizer.steps"].numpy() == trainer.steps == 5
    np.testing.assert_array_equal(
        saved["trainer.parameters.weight"].numpy(), trainer.layer.parameters["weight"]
    )


def test_mistakes_are_named(tmp_path):
    x, path = floats(RANDOM, 8, 3), tmp_path / "c"
    net, data = layers.linear().initialize(x, x), train.rows_of(x, x)
    train.fit(train.Trainer(net), data, checkpoint=path)
    (tmp_path / "damaged").write_bytes(path.read_bytes()[:-1] + b"?")
    for call, message in [
        (lambda: train.Trainer(net).step(x, x[:, :1]), r"y is float32 \[batch, 1\], which does not suit"),
        (lambda: train.Trainer(net).step(x, x[:1]), "x has 8 rows"),
        (lambda: train.Trainer(net, train.cross_entropy).step(x, [0] * 7 + [-1]), "out of range"),
        (lambda: train.Trainer(net, rule=train.AdamW(-1)), "learning_rate is -1"),
        (lambda: train.rows_of(x, x[:7]), "y has 7 rows"),
        (lambda: train.fit(train.Trainer(net), data, patience=1), "needs data for validation"),
        (lambda: train.fit(train.Trainer(net), data, checkpoint=tmp_path / "gone/c"), "gone"),
        (
            lambda: train.fit(train.Trainer(net), data, 2, 4, checkpoint=path, resume=True),
            'batch_size was "32", not "4"',
        ),
        (
            lambda: train.fit(train.Trainer(net, rule=train.Sgd()), data, checkpoint=path, resume=True),
            "optimizer.mean",
        ),
        (
            lambda: train.fit(train.Trainer(net), data, checkpoint=tmp_path / "damaged", resume=True),
            "damaged",
        ),
    ]:
        with pytest.raises(rondel.Error, match=message):
            call()


def test_labels_that_would_teach_nothing_are_refused():
    x, y = np.ones((4, 3)), np.arange(4) % 2.0
    with pytest.raises(rondel.Error, match="give class numbers as integers"):
        train.Trainer(layers.linear().initialize(x, y), train.cross_entropy).step(x, y)
    with pytest.raises(rondel.Error, match="masked values"):
        train.rows_of(x, np.ma.masked_equal(y, 0))


def test_what_would_change_a_run_unseen(tmp_path):
    def trainer():
        return train.Trainer(text_net(), train.cross_entropy, carry_state=True)

    plain, watched, data = trainer(), trainer(), train.rows_of(IDS[0], IDS[0])
    for _ in range(2):
        assert plain.step(IDS[0], IDS[0]) == watched.step(IDS[0], IDS[0])
        train.evaluate(watched, data)
    plain.layer.initialize(IDS[0], IDS[0])
    with pytest.raises(rondel.Error, match="initialised again"):
        plain.step(IDS[0], IDS[0])
    options = {"checkpoint": tmp_path / "c", "resume": True, "validation": data, "settings": {"data": "a"}}
    train.fit(trainer(), data, **options)
    for change, message in [
        ({"validation": None}, "validation was"),
        ({"settings": {}}, "data was"),
        ({"settings": {"seed": "1"}}, "records itself"),
    ]:
        with pytest.raises(rondel.Error, match=message):
            train.fit(trainer(), data, **options | change)


def test_a_trainer_traces_again_only_when_its_own_layers_change():
    x, traces = np.ones((4, 3), "f4"), []
    counted = layers.Layer("counted", lambda context, x: traces.append(1) or x)
    trainer = train.Trainer(layers.chain(counted, layers.linear()).initialize(x, x))

    def traces_in_a_step():
        traces.clear()
        trainer.step(x, x)
        return len(traces)

    assert traces_in_a_step() == 1
    layers.with_range(layers.linear(2).initialize(x))
    assert traces_in_a_step() == 0
    layers.with_range(counted)
    assert traces_in_a_step() == 1
