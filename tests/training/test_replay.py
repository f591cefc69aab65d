"""Replayed steps and cohorts, against a stand-in for CUDA's graphs and, where there is one, on a GPU."""

import gc
import itertools
import random
import time
import weakref
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

import dbench
from dbench.contributing.probing import Fault, Trial, check_replay
from dbench.models.ae import Autoencoder
from dbench.models.contract import Losses
from dbench.networks.dispatch import stock_layers
from dbench.registry import MODELS
from dbench.training import checkpoints, replay
from dbench.training.cohort import Cohort, seconds_per_step
from dbench.training.guard import Guard, NotReplayable
from dbench.training.observers import Clock
from dbench.training.optimisers import Optimisers
from tests import stand_in_gpu
from tests.support import CPU, grid_dataset, models_with_steps, spec_for

STEPS = 14
SETTINGS = (f"training.steps={STEPS}", "training.schedule='cosine'", "factor_vae.discriminator_width=16")
COMPONENTS = ("training.components=8", "training.reconstruction='squared_error'", "networks.family='mlp'")
DATA = grid_dataset()
GPU = torch.device("cuda", 0)


@pytest.fixture
def stand_in(monkeypatch):
    stand_in_gpu.install(monkeypatch.setattr)
    monkeypatch.setattr(stand_in_gpu.Graph, "replays", 0)
    set_rates = Optimisers.set_rates

    def in_float32(self, step):
        """As a GPU's kernel takes a rate, whether it comes as a number or as a tensor."""
        set_rates(self, step)
        for index, group in enumerate(self._groups):
            if self._given[index] is not None:
                group["lr"] = self._given[index] = float(np.float32(group["lr"]))

    monkeypatch.setattr(Optimisers, "set_rates", in_float32)
    with stock_layers():
        yield


def spec(name, *bindings, seed=0, data=DATA):
    return replace(spec_for(name, data, *SETTINGS, *bindings), seed=seed)


def together(specs, replayed, device=CPU, until=None, state=None, data=DATA):
    """The state that each run ends in. Each joins a round after the one before it."""
    ended = {}

    def run(one):
        trainer = cohort.trainer(one, replayed)
        if state:
            trainer.restore(state)
        validation = cohort.images("validation") if data.splits else None
        for step in trainer.steps(cohort.images("train"), validation):
            if step == until:
                break
            yield True
        if device.type == "cuda":
            torch.cuda.synchronize()  # the state is read outside the lane
        return trainer.state()

    with Cohort(device, threads=1, deterministic=device != CPU, compiled=False) as cohort:
        cohort.take_up(data)
        for index, one in enumerate(specs):
            cohort.admit(index, run(one), replayed)
            ended.update(cohort.round())
        while cohort:
            ended.update(cohort.round())
    return [ended[index] for index in range(len(specs))]


def outcome(state):
    return {name: checkpoints.checksum(one) for name, one in state["model"].items()}, state["history"]["rows"]


def require_four_ways_equal(name, bindings, device, folder, monkeypatch):
    own = spec(name, *bindings)
    (eager,) = together([own], False, device)
    neighbours = [replace(own, seed=1), own, spec("beta_vae", seed=2)]
    other, beside, _ = together(neighbours, True, device)
    assert outcome(beside) == outcome(eager) != outcome(other)
    checkpoints.save(folder / "checkpoint.pt", together([own], True, device, until=6)[0])
    (resumed,) = together([own], True, device, state=checkpoints.load(folder / "checkpoint.pt"))
    assert outcome(resumed) == outcome(eager)
    monkeypatch.setattr(replay, "EAGER_STEPS", 10**6)
    assert outcome(together([own], True, device)[0]) == outcome(eager)


CASES = [
    *((name, ()) for name in models_with_steps()),
    ("torus_vae", COMPONENTS),
    ("dae", ("training.clip_norm=0.01", "dae.warm_up=0.5", "training.precision='bfloat16'")),
    ("lsbd_vae_pairs", ("lsbd_vae_pairs.labelled_share=0.5", "training.steps=24")),  # two forms of batch
]
QUICK = [("factor_vae", ()), CASES[-3], CASES[-1]]


@pytest.mark.parametrize(
    ("name", "bindings"),
    [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in CASES],
)
@pytest.mark.usefixtures("stand_in")
def test_eager_in_a_lane_replayed_beside_others_and_resumed_are_equal(name, bindings, tmp_path, monkeypatch):
    require_four_ways_equal(name, bindings, CPU, tmp_path, monkeypatch)
    # Three whole runs and one in two parts, each of which begins with three eager steps.
    assert stand_in_gpu.Graph.replays >= 4 * STEPS - 5 * 3


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "bindings"), CASES)
def test_the_four_ways_are_equal_on_a_gpu(name, bindings, tmp_path, monkeypatch):
    require_four_ways_equal(name, bindings, GPU, tmp_path, monkeypatch)


def test_every_built_in_says_so_itself_and_no_child_inherits_it():
    assert all(replay.says_replayable(MODELS.get(name).target) for name in models_with_steps())
    assert not replay.says_replayable(type("Child", (Autoencoder,), {}))


@pytest.mark.usefixtures("stand_in")
def test_validation_between_replays_keeps_the_same_weights():
    data = grid_dataset(splits={"train": np.arange(96), "validation": np.arange(96, 144)})
    own = spec("vae", "training.validate_every=3", data=data)
    eager, replayed = (together([own], flag, data=data)[0] for flag in (False, True))
    assert outcome(replayed) == outcome(eager)


@pytest.mark.parametrize("frozen", ["rate", "batch"])
@pytest.mark.usefixtures("stand_in")
def test_the_stand_in_notices_what_replay_would_fail_to_send(frozen, monkeypatch):
    (eager,) = together([spec("ae")], False)
    if frozen == "rate":
        send = Optimisers.send_rates
        monkeypatch.setattr(Optimisers, "send_rates", lambda self: stand_in_gpu.Graph.replays or send(self))
    else:
        graph = replay._Graph
        monkeypatch.setattr(replay, "_Graph", lambda one, inputs, losses: graph(one, [inputs[0] + 0], losses))
    assert outcome(together([spec("ae")], True)[0]) != outcome(eager)


class Weighted(Autoencoder):
    def __init__(self, context):
        super().__init__(context)
        self.register_buffer("mean", torch.zeros(()))
        self.count, self.seen, self.on_host = 0, [], torch.zeros(())
        self.rng, self.ticks = np.random.default_rng(0), None

    def loss(self, batch, step):
        codes = self.encode(batch)
        return Losses(super().loss(batch, step).objectives[0] + self.weight(codes) * codes.square().mean())

    def weight(self, codes):
        return 1

    def optimizers(self):
        (self.adam,) = super().optimizers()
        return [self.adam]


CALLS, TALLY = 0, {"calls": 0}


def count(self, codes):
    self.count += 1
    return self.count


def count_quietly(self, codes):
    self.seen.append(None)
    return len(self.seen) > 1000


def count_in_a_global(self, codes):
    global CALLS
    CALLS += 1
    return CALLS > 10**6


def count_in_a_table(self, codes):
    TALLY["calls"] += 1
    return 1


def count_in_the_class(self, codes):
    type(self).calls += 1
    return 1


def count_in_a_closure(calls=0):
    def weight(self, codes):
        nonlocal calls
        calls += 1
        return 1

    return weight


def count_by_iterator(self, codes):
    self.ticks = self.ticks or itertools.count()
    return next(self.ticks) > 1000


def rebind(self, codes):
    self.mean = 0.9 * self.mean + 0.1 * codes.detach().mean()
    return self.mean


def average(self, codes):
    return self.mean.lerp_(codes.detach().square().mean(), 0.1).clone()


def with_a_scheduler(self):
    self.scheduler = lr_scheduler.StepLR(*Weighted.optimizers(self), 10)
    return [self.adam]


def halve_the_rate(self, step):
    self.adam.param_groups[0]["lr"] *= 0.5


def change_late(self, step):
    self.count = int(step > 10)
    return 1.0


def change_for_a_while(self, step):
    self.count = int(6 < step < 9)
    return 1.0


class Counting(torch.optim.Adam):
    def step(self):
        super().step()
        for values in self.state.values():
            values["calls"] = values.get("calls", 0) + 1


def decay_by_the_rate(self, step):
    self.encoder[0].weight.mul_(1 - self.adam.param_groups[0]["lr"])


HABITS = {
    "counter": ({"weight": count}, "changes model.count"),
    "list": ({"weight": count_quietly}, r"changes model.seen\["),
    "global": ({"weight": count_in_a_global}, "changes the global CALLS"),
    "table": ({"weight": count_in_a_table}, r"changes the global TALLY\['calls'\]"),
    "class": ({"weight": count_in_the_class, "calls": 0}, "changes Idea.calls"),
    "closure": ({"weight": count_in_a_closure()}, "changes calls in count_in_a_closure"),
    "iterator": ({"weight": count_by_iterator}, "changes model.ticks"),
    "rebound buffer": ({"weight": rebind}, "changes model.mean"),
    "python": ({"weight": lambda *_: random.random() < 1e-9}, "draws Python's random numbers"),
    "numpy": ({"weight": lambda *_: np.random.rand() < 1e-9}, "draws NumPy's random numbers"),
    "own generator": ({"weight": lambda self, _: self.rng.random() < 1e-9}, "changes model.rng"),
    "new generator": ({"weight": lambda *_: np.random.default_rng().random()}, "numbers that differ"),
    "clock": ({"weight": lambda *_: time.perf_counter() % 1}, "numbers that differ"),
    "scheduler": (
        {"optimizers": with_a_scheduler, "after_update": lambda self, step: self.scheduler.step()},
        "sets its own learning rate",
    ),
    "rate by hand": ({"after_update": halve_the_rate}, "sets its own learning rate"),
    "late change": ({"learning_rate_share": change_late}, "changes model.count"),
    "passing change": ({"learning_rate_share": change_for_a_while}, "changes model.count"),
    "own optimiser": (
        {"optimizers": lambda self: [Counting(self.parameters(), fused=not self.mean.is_meta)]},
        "calls",
    ),
    "clock after the update": (
        {"after_update": lambda self, step: self.mean.add_(time.perf_counter())},
        "numbers that differ",
    ),
}


def idea(members, *bindings):
    dbench.register_model("idea")(type("Idea", (Weighted,), {"replayable": True, **members}))
    return spec("idea", *bindings)


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.usefixtures("stand_in")
def test_a_false_promise_is_caught_in_training_and_by_check(habit):
    members, cause = HABITS[habit]
    with pytest.raises(NotReplayable, match=cause):
        together([idea(members)], True)
    with pytest.raises(Fault, match=cause):
        check_replay(Trial(spec("idea"), DATA).advance(1))


@pytest.mark.usefixtures("stand_in")
def test_without_the_guard_a_counter_would_be_silently_wrong(monkeypatch):
    monkeypatch.setattr(Guard, "require_unchanged", lambda self: None)
    monkeypatch.setattr("dbench.training.guard._SCALARS", (str,))
    eager, replayed = (together([idea({"weight": count})], flag)[0] for flag in (False, True))
    assert outcome(eager) != outcome(replayed)


WAITING = {
    "item": lambda self, codes: codes.mean().item(),
    "new tensor": lambda self, codes: torch.tensor([1.0, 2.0], device=codes.device).sum(),
    "list of columns": lambda self, codes: codes[:, [0, 1]].mean(),
    "upload": lambda self, codes: self.on_host.to(codes.device),
}
ON_THE_HOST = {
    "draws the CPU's random numbers": lambda self, codes: torch.rand(()),
    "changes model.on_host": lambda self, codes: self.on_host.add_(1) / 100,
}


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        *((WAITING[name], "waits for the device.*test_replay.py") for name in list(WAITING)[1:]),
        *((weight, cause) for cause, weight in ON_THE_HOST.items()),
    ],
)
def test_check_finds_what_only_a_gpu_would_mind(weight, cause):
    with pytest.raises(Fault, match=cause):
        check_replay(Trial(idea({"weight": weight}), DATA).advance(1))


@pytest.mark.usefixtures("stand_in")
def test_an_optimiser_that_reads_its_rate_is_not_replayed():
    own = idea({"optimizers": lambda self: [torch.optim.SGD(self.parameters(), 1e-4)]})
    with pytest.raises(NotReplayable):
        together([own], True)
    with pytest.raises(Fault, match="SGD reads its rate"):
        check_replay(Trial(own, DATA).advance(1))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("members", "cause"),
    [
        *HABITS.values(),
        *(({"weight": weight}, "waits for the device") for weight in WAITING.values()),
        *(({"weight": weight}, cause) for cause, weight in ON_THE_HOST.items()),
    ],
)
def test_a_false_promise_is_caught_on_a_gpu(members, cause):
    with pytest.raises(NotReplayable, match=cause):
        together([idea(members)], True, GPU)


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        (WAITING["item"], "a step waits for the device .*, line"),
        (lambda self, codes: codes[codes > 0].sum(), "capturing a step raised RuntimeError: CUDA error"),
    ],
)
@pytest.mark.usefixtures("stand_in")
def test_a_wait_or_a_failed_capture_is_named(weight, cause):
    with pytest.raises(NotReplayable, match=cause):
        together([idea({"weight": weight})], True)


@pytest.mark.parametrize(
    "members",
    [
        {"weight": average},
        {"weight": lambda self, codes: torch.nn.functional.dropout(codes).mean()},
        {"weight": lambda self, codes: vars(self).setdefault("ones", torch.ones_like(codes)).mean()},
        {"learning_rate_share": lambda self, step: 0.5**step},
        {"after_update": decay_by_the_rate},
        {"calibrate": lambda self, images: self.mean.normal_()},
    ],
)
@pytest.mark.usefixtures("stand_in")
def test_sound_habits_are_replayed_and_ignore_their_neighbours(members):
    own = idea(members)
    assert outcome(together([own, spec("vae")], True)[0]) == outcome(together([own], False)[0])
    assert check_replay(Trial(own, DATA).advance(1)) == ""


@pytest.mark.usefixtures("stand_in")
def test_a_cohort_shares_one_projection_and_frees_its_graphs_without_the_collector(monkeypatch):
    graphs = weakref.WeakSet()
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: graphs.add(one := stand_in_gpu.Graph()) or one)
    cohort = Cohort(CPU, threads=1, deterministic=False, compiled=False)
    cohort.take_up(DATA)
    gc.disable()
    try:
        assert seconds_per_step(cohort, spec("vae", *COMPONENTS), 3, True, seconds=0) > 0
        assert (stand_in_gpu.Graph.replays, len(graphs)) == (3 * 6, 0)
    finally:
        gc.enable()
    assert len(cohort.images("train")._projected) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("stand_in")
def test_compiled_neighbours_pass_the_guard_and_a_counter_does_not(monkeypatch):
    """The stand-in cannot capture compiled kernels."""
    monkeypatch.setattr(replay, "EAGER_STEPS", 10**6)
    cohort = Cohort(CPU, threads=1, deterministic=False, compiled=True)
    cohort.take_up(DATA)
    assert seconds_per_step(cohort, spec("vae", *COMPONENTS), 2, True, seconds=0) > 0
    with pytest.raises(NotReplayable, match=r"changes model\.seen"):
        seconds_per_step(cohort, idea({"weight": count_quietly}, *COMPONENTS), 1, True, seconds=0)


def test_on_cuda_a_run_has_its_own_stream_and_generator_state_and_streams_are_reused(monkeypatch):
    """Only the order of the calls, with torch's side made up."""
    generator = SimpleNamespace(state="shared", clone_state=object)
    generator.graphsafe_get_state = lambda: generator.state
    generator.graphsafe_set_state = lambda state: setattr(generator, "state", state)
    current, seen = [], {}

    @contextmanager
    def on(stream):
        current.append(stream)
        try:
            yield
        finally:
            current.pop()

    def run(name, steps):
        for _ in range(steps):
            seen.setdefault(name, set()).add((id(*current), generator.state))
            yield True

    made_up = {"default_generators": [generator], "stream": on, "set_device": lambda device: None}
    for name, value in (made_up | {"Stream": lambda device: SimpleNamespace(device=device)}).items():
        monkeypatch.setattr(torch.cuda, name, value)
    with Cohort(GPU, threads=1, deterministic=False, compiled=False) as cohort:
        cohort.admit("short", run("short", 1), True)
        cohort.admit("long", run("long", 5), True)
        assert [cohort.round(), cohort.round()] == [[], [("short", None)]]
        cohort.admit("next", run("next", 2), True)
        while cohort:
            cohort.round()
    (short,), (long,), (following,) = seen.values()
    assert short[0] == following[0] != long[0]
    assert len({short[1], long[1], following[1], "shared"}) == 4
    assert (generator.state, current) == ("shared", [])


def test_a_run_is_charged_its_share_and_nothing_for_a_neighbours_scoring(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    cohort = Cohort(CPU, threads=1, deterministic=False, compiled=False)
    clock = Clock(cohort, {"seconds": 10.0})  # as an earlier release's checkpoint has it
    cohort.company, now[0] = 8, 16
    with cohort.paused():
        now[0] += 1000
    clock.tick()
    cohort.company, now[0] = 2, now[0] + 4
    assert clock.read() == {"seconds": 10 + 16 / 8 + 4 / 2, "elapsed": 30}
    assert clock.mean_company() == round(30 / 14, 2)
