"""Models inside someone's process: its memory, its other threads, forks, Ctrl-C and exit."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import os, signal, threading, time
import numpy as np
import rondel
from graphs import Graph, floats
from rondel import layers, train

random = np.random.default_rng(0)

def resident_megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

def dense(count, width, **options):
    graph = Graph()
    x = graph.input(np.zeros((1, width), "f4"), "x", [None, width])
    for _ in range(count):
        x = graph.Tanh(graph.MatMul(x, floats(random, width, width, scale=0.03)))
    return graph.load(x, **options)

def endless(grows=False, **options):
    graph, body = Graph(), Graph("b")
    trip, go, h = body.input(np.int64(0)), body.input(True), body.input(np.ones(4, "f4"))
    if grows:
        h = body.Slice(body.Concat(h, h, axis=0), [0], body.Add(body.Mod(trip, 2), [3]))
    proto = body.proto(body.Identity(go), body.Cos(h))
    loop = graph.Loop(graph.input(np.int64(0), "trips"), None, np.ones(4, "f4"), body=proto)
    return graph.load(loop, **options)
"""


def run_child(code):
    support = str(Path(__file__).parents[1] / "support")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([support, os.environ.get("PYTHONPATH", "")])}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    child = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=False)
    assert (child.returncode, child.stderr) == (0, "")
    return child.stdout.strip()


def test_memory_stays_flat_over_new_lengths_and_new_plans():
    grown = run_child("""
        graph = Graph()
        x = graph.input(np.zeros((1, 1, 2), "f4"), "x", [1, 1, None])
        y = graph.Conv(x, floats(random, 1, 1, 9), pads=[4, 4])
        # Each step needs a plan of its own.
        y = graph.Slice(y, [0], [2**62], [2], graph.input(np.int64([1]), "step"))
        table = graph.CastLike(floats(random, 2000, 1000).astype("f2"), x)
        model = graph.load(graph.Gather(table, graph.ArgMax(graph.Slice(y, [0], [9], [2]), axis=2)))
        samples = floats(random, 1, 1, 20_000)
        model.run({"x": samples, "step": [1]})
        before = resident_megabytes()
        for length in range(10_000, 20_000):
            model.run({"x": samples[..., :length], "step": [1 + length % 40]})
        print(resident_megabytes() - before)
    """)
    assert float(grown) < 25


LONG_CALLS = {
    "loop": ("model = endless()", "model.run({'trips': 2**60})", "model.run({'trips': 3})"),
    "loop of changing size": (
        "model = endless(True)",
        "model.run({'trips': 2**60})",
        "model.run({'trips': 3})",
    ),
    "another thread's stream": (
        "model = endless(); streams = [model.stream(), model.stream()]",
        "rondel.step_many(streams, [{'trips': 1}, {'trips': 2**60}], threads=2)",
        "streams[1].step({'trips': 3})",
    ),
    "frames": (
        "stream = endless().stream()",
        "stream.run_frames({'trips': np.full(10**6, 1000)})",
        "stream.step({'trips': 3})",
    ),
    "one recurrent op": (
        "x = np.zeros((1, 200_000, 1), 'f4')\n"
        "net = layers.chain(layers.lstm(1024, bidirectional=True), layers.last_step())\n"
        "model = net.initialize(x[:, :2]).to_model(threads=2)",
        "model.run({'x': x})",
        "model.run({'x': x[:, :2]})",
    ),
    "one convolution": (
        "graph = Graph(); x = np.zeros((1, 1, 10**7), 'f4')\n"
        "y = graph.Conv(graph.input(x, 'x', [1, 1, None]), floats(random, 1, 1, 10**5))\n"
        "model = graph.load(y, threads=2)",
        "model.run({'x': x})",
        "model.run({'x': x[..., :10**5]})",
    ),
    "a sort": (
        "graph = Graph(); x = floats(random, 3 * 10**7)\n"
        "model = graph.load(graph.TopK(graph.input(x, 'x', [None]), graph.Shape('x'), outputs=2)[1])",
        "model.run({'x': x})",
        "model.run({'x': x[:9]})",
    ),
    "a training step": (
        "x = np.zeros((1, 30_000, 1), 'f4'); net = layers.chain(layers.gru(2048), layers.linear())\n"
        "trainer = train.Trainer(net.initialize(x[:, :2], x[:, :2]))",
        "trainer.step(x, x)",
        "assert trainer.steps == 0; trainer.step(x[:, :2], x[:, :2])",
    ),
}


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_long_call_and_leaves_the_model_usable(name):
    setup, call, after = LONG_CALLS[name]
    assert (
        run_child(f"""{setup}
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    {call}
except KeyboardInterrupt:
    {after}
    print("stopped")
""")
        == "stopped"
    )


def test_other_threads_run_while_a_model_is_planned():
    assert (
        run_child("""
        import sys
        sys.setswitchinterval(1000)  # so that the other thread runs only when this one gives up the GIL
        graph = Graph()
        weights = graph.name_of(floats(random, 512, 512, scale=0.04))
        for _ in range(20):
            weights = graph.MatMul(weights, weights)
        x = graph.input(np.zeros((1, 512), "f4"), "x")
        zero = graph.Min(graph.ReduceMax(graph.Abs(weights), keepdims=0), np.float32([0]))
        y = graph.Reshape(graph.Relu(x), graph.Cast(zero, to=7))
        for call in lambda model: model.stream(), lambda model: model.run(graph.feeds):
            model, go, ran = graph.load(y), threading.Event(), []
            thread = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
            thread.start()
            go.set()
            try:
                call(model)
            except rondel.Error:  # planning ends in an error, so no run gives up the GIL
                print(ran)
            thread.join()
    """).split()
        == ["[True]"] * 2
    )


def test_a_child_forked_while_other_threads_plan_and_run_has_a_working_model():
    assert (
        run_child("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        model, done = dense(3, 1024, threads=2), threading.Event()
        feeds = {"x": floats(random, 64, 1024)}
        def work():
            while not done.is_set():
                for precision in "int8", "bf16", "ieee":
                    model.run(feeds, precision)
        threads = [threading.Thread(target=work) for _ in range(2)]
        for thread in threads:
            thread.start()
        children = []
        for _ in range(10):
            time.sleep(0.002)
            children.append(os.fork())
            if children[-1] == 0:
                signal.alarm(30)
                model.run(feeds, "fp16"), model.run(feeds)
                os._exit(0)
        done.set()
        print(sum(os.waitpid(child, 0)[1] for child in children))
    """)
        == "0"
    )


@pytest.mark.parametrize(
    "call",
    [
        "stream.step({'x': x})",
        "model.run({'x': x.tolist()})",
        "forever.run({'trips': 2**60})",
        "model.save(os.devnull, op_filter=bool)",
        "trainer.step(x[None], x[None])",
        "rondel.from_dlpack(x).clone()",
    ],
)
def test_python_exits_cleanly_while_a_daemon_thread_works(call):
    assert (
        run_child(f"""
        x, model, forever = np.zeros((1, 8), "f4"), dense(1, 8), endless()
        stream, trainer = model.stream(), train.Trainer(layers.gru(8).initialize(x[None]))
        def work():
            while True:
                {call}
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.15)
        print("done")
    """)
        == "done"
    )


def test_workers_may_run_wherever_any_caller_could():
    assert (
        run_child("""
        model, cpus = dense(1, 1024, threads=2), os.sched_getaffinity(0)
        before = set(os.listdir("/proc/self/task"))
        for mask in {min(cpus)}, cpus:
            os.sched_setaffinity(0, mask)
            model.run({"x": np.ones((1024, 1024), "f4")})
            workers = set(os.listdir("/proc/self/task")) - before
            print([os.sched_getaffinity(int(worker)) == mask for worker in workers])
    """).split()
        == ["[True]"] * 2
    )
