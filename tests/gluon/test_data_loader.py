"""DataLoader and its workers. tests/recorded/areas/gluon_data.py has MXNet's batches."""

import gc
import multiprocessing
import multiprocessing.pool
import os
import pickle
import random
import signal
import threading
import time

import numpy as np
import pytest
from support import python

import minigraph as mx
from minigraph.gluon.data import ArrayDataset, DataLoader, SimpleDataset, dataloader

in_both_kinds = pytest.mark.parametrize("threads", [False, True], ids=["processes", "threads"])


@pytest.fixture(autouse=True)
def nothing_is_left_running():
    before = multiprocessing.active_children()
    yield
    for _ in range(100):
        if multiprocessing.active_children() != before:
            # An error holds its loader in a cycle, and a thread may not have let go of it yet.
            time.sleep(0.02)
            gc.collect()
    assert multiprocessing.active_children() == before


def loader_of(function, count=8, batch_size=2, num_workers=2, **options):
    samples = SimpleDataset(range(count)).transform(function)
    return DataLoader(samples, batch_size, num_workers=num_workers, **options)


def values(loader):
    return [batch.asnumpy().tolist() for batch in loader]


def failing_at(place, fail):
    return lambda index: fail() if index == place else index


def throw(error):
    raise error


@in_both_kinds
def test_batches_come_in_order_in_every_epoch(threads):
    def sample(index):
        time.sleep(0.02 * (index == 0))  # so later batches are ready first
        return mx.nd.full((2, 3), index) * 2, np.int32(index)

    loader = loader_of(sample, 7, thread_pool=threads, pin_memory=True)
    for _ in range(2):
        images, labels = zip(*loader, strict=True)
        assert values(labels) == [[0, 1], [2, 3], [4, 5], [6]] and labels[0].dtype == np.int32
        assert mx.nd.concat(*images, dim=0).asnumpy()[:, 1, 2].tolist() == [*range(0, 14, 2)]
        assert images[0].context == mx.cpu_pinned()


def test_tasks_and_batches_larger_than_a_socket_holds():
    data = np.arange(600_000)
    loader = DataLoader(data, batch_sampler=[data[::-1]] * 4, num_workers=1, batchify_fn=np.array)
    assert [np.array_equal(batch, data[::-1]) for batch in loader] == [True] * 4


def test_loops_over_one_loader_do_not_mix():
    loader = loader_of(float)
    next(iter(loader))
    assert all(values(pair) == values(pair[::-1]) for pair in zip(loader, loader, strict=True))
    assert values(loader) == [[0, 1], [2, 3], [4, 5], [6, 7]]


@pytest.mark.parametrize(("prefetch", "ahead"), [(None, 4), (0, 0), (1, 1)])
def test_only_some_batches_are_made_ahead(prefetch, ahead):
    taken = []
    batches = (taken.append(n) or [n] for n in range(50))
    loader = DataLoader(range(50), batch_sampler=batches, num_workers=2, prefetch=prefetch)
    for number, _ in zip(range(1, 6), loader, strict=False):
        assert len(taken) == number + ahead


def test_auto_reload_starts_each_epoch_early():
    class Counting(list):
        epochs = 0

        def __iter__(self):
            self.epochs += 1
            return super().__iter__()

    order = Counting([[0], [1]])
    loader = DataLoader([5, 6], batch_sampler=order, num_workers=1, auto_reload=True)
    assert order.epochs == 1 and values(loader) == [[5], [6]] and order.epochs == 2
    loader.clean()
    assert values(loader) == [[5], [6]] and order.epochs == 4


def test_every_batch_has_its_own_random_numbers_and_the_seed_repeats_them():
    def draw(_):
        return [random.random(), np.random.rand(), mx.nd.random.uniform().asscalar()]

    def two_epochs(workers):
        mx.random.seed(5)
        loader = loader_of(draw, num_workers=workers)
        return np.array([values(loader), values(loader)])

    draw(0)  # which compiles the kernel once, for all the workers
    first = two_epochs(2)
    assert len(np.unique(first)) == first.size
    np.testing.assert_array_equal(first, two_epochs(3))


def test_a_worker_starts_outside_its_parents_scopes():
    def state(_):
        return [mx.autograd.is_recording(), mx.current_context().device_id]

    with mx.cpu(1), mx.autograd.record():
        loader = loader_of(state, 2)
    assert values(loader) == [[[0, 0], [0, 0]]]


@in_both_kinds
def test_an_error_arrives_at_its_batch_with_its_type(threads):
    loader = loader_of(failing_at(4, lambda: {}["label"]), thread_pool=threads)
    for _ in range(2):
        batches = iter(loader)
        assert values([next(batches), next(batches)]) == [[0, 1], [2, 3]]
        with pytest.raises(KeyError, match="label") as caught:
            next(batches)
    assert threads or "test_data_loader.py" in caught.value.__notes__[0]


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@pytest.mark.parametrize(
    ("fail", "threads", "words"),
    [
        (lambda: throw(Awkward(1, 2)), False, "Awkward: 1 and 2"),
        (lambda: next(iter(())), False, "raised StopIteration"),
        (lambda: next(iter(())), True, "raised StopIteration"),
        (lambda: throw(SystemExit(3)), True, r"raised SystemExit\(3\)"),
        (lambda: os._exit(3), False, "worker ended with exit status 3"),
        (lambda: signal.raise_signal(signal.SIGKILL), False, "worker ended by signal 9.*memory"),
    ],
)
def test_awkward_failures_are_clear_errors(fail, threads, words):
    with pytest.raises(mx.MXNetError, match=words):
        list(loader_of(failing_at(3, fail), thread_pool=threads))


def test_a_batch_that_cannot_be_sent_is_an_error():
    with pytest.raises(TypeError, match="pickle"):
        list(loader_of(float, batchify_fn=lambda _: threading.Lock()))


def test_after_a_death_the_next_epoch_has_new_workers():
    loader = loader_of(float)
    for worker in multiprocessing.active_children():
        worker.kill()
    with pytest.raises(mx.MXNetError, match="by signal 9"):
        list(loader)
    assert not multiprocessing.active_children() and len(values(loader)) == 4


@in_both_kinds
def test_a_stuck_worker_times_out(threads):
    released = threading.Event()
    loader = loader_of(failing_at(0, released.wait), timeout=0.05, thread_pool=threads)
    with pytest.raises(multiprocessing.TimeoutError, match=r"no batch in 0\.05 seconds"):
        list(loader)
    released.set()
    assert not multiprocessing.active_children()


def test_workers_last_as_long_as_the_loader_or_its_loop():
    batches = iter(loader_of(float))
    assert values([next(batches)]) == [[0, 1]] and len(multiprocessing.active_children()) == 2
    del batches
    assert not multiprocessing.active_children()


def test_a_forked_child_leaves_its_parents_workers_alone():
    def in_child():
        assert len(values(loader)) == 4

    loader = loader_of(float, auto_reload=True)
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join()
    assert child.exitcode == 0 and len(values(loader)) == 4


@pytest.mark.parametrize(
    ("method", "end"),
    [
        ("fork", "os._exit(0)"),
        ("fork", "pass"),
        pytest.param("spawn", "pass", marks=pytest.mark.slow),
    ],
)
def test_workers_end_with_the_script(method, end, tmp_path):
    """They hold the script's output open, so this returns only when the stuck one has gone."""
    (tmp_path / "script.py").write_text(f"""
import multiprocessing, os, time
from minigraph.gluon.data import DataLoader, SimpleDataset
if __name__ == "__main__":
    multiprocessing.set_start_method({method!r})
    samples = SimpleDataset([0, 10**6]).transform(time.sleep)
    batches = iter(DataLoader(samples, 1, num_workers=1, batchify_fn=len))
    print(next(batches), flush=True)
    {end}
""")
    result = python(tmp_path / "script.py")
    assert (result.stdout, result.stderr) == ("1\n", "")


def test_a_library_can_drive_a_pool_of_its_own():
    """As GluonCV does, to change the size of the images from batch to batch."""

    class Doubling(dataloader._MultiWorkerIter):
        def _push_next(self):
            if indices := next(self._iter, None):
                task = self._worker_pool.apply_async(self._worker_fn, [indices * 2])
                self._data_buffer[self._sent_idx], self._sent_idx = task, self._sent_idx + 1

    with multiprocessing.pool.ThreadPool(1) as pool:
        batches = Doubling(pool, None, [[1], [2], [3]], worker_fn=pickle.dumps, prefetch=2)
        assert len(batches) == 3 and list(batches) == [[1, 1], [2, 2], [3, 3]]


def test_batches_keep_their_types_and_gradients():
    x = mx.nd.arange(4).reshape((2, 2))
    x.attach_grad()
    with mx.autograd.record():
        ((rows, flags),) = DataLoader(ArrayDataset(x, [True, False]), 2)
        (rows * rows).backward()
    assert values([x.grad, flags]) == [[[0, 2], [4, 6]], [1, 0]] and flags.dtype == np.uint8


@pytest.mark.parametrize(
    ("samples", "options", "words"),
    [
        ([1], {}, "needs a batch_size"),
        ([1], {"batch_size": 0}, "at least 1"),
        ([1], {"batch_size": 2.5}, "whole number"),
        ([1], {"batch_size": 1, "last_batch": "roll_over"}, "use 'rollover'"),
        ([1], {"batch_size": 1, "shuffle": True, "sampler": [0]}, "shuffle cannot be set"),
        ([1], {"batch_size": 1, "batch_sampler": [[0]]}, "leave out batch_size"),
        ([1], {"batch_size": 1, "timeout": 0}, "timeout must be positive"),
        ([mx.nd.ones(1), mx.nd.ones(3)], {"batch_size": 2}, r"shapes \[\(1,\), \(3,\)\].*pad"),
        ([[1], [1, 2]], {"batch_size": 2}, "cannot be stacked"),
        ([(1, 2), (1,)], {"batch_size": 2}, "same number of fields"),
        ([("7", 1)], {"batch_size": 1}, "numbers, and not str"),
    ],
)
def test_mistakes_are_named(samples, options, words):
    with pytest.raises((ValueError, TypeError, mx.MXNetError), match=words):
        list(DataLoader(samples, **options))
