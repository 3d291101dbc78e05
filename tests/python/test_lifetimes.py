"""What objects keep alive, other threads, and the interpreter's exit."""

import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import dataparallel as dp
import numpy as np
import pytest


def lengths(size=500):
    return np.arange(size) % 23 + 1


@pytest.mark.parametrize("dealer", [dp.deal(), dp.divide(max_tokens=50)], ids=["deal", "divide"])
def test_a_batch_holds_its_array_until_it_goes(dealer):
    array = lengths()
    held = weakref.ref(array)
    batch = (dp.indices(500) | dp.steps(array, samples=20) | dealer)[3][0]
    del array
    gc.collect()
    assert held() is not None
    assert batch.tokens == lengths()[batch[:]].sum()
    del batch
    assert held() is None


def test_an_array_is_not_copied():
    array = np.arange(10)
    order = dp.order(array[::2])
    array[2] = 77
    assert order[1] == 77


def test_a_cost_function_may_keep_its_batches():
    kept = []
    plan = dp.indices(500) | dp.pack(lengths(), max_tokens=64, batches_per_step=4, window=50)
    dp.stats(plan | dp.balance(cost=lambda batch: kept.append((batch, batch.pieces)) or 1))
    del plan
    gc.collect()
    assert kept and all(np.array_equal(batch.pieces, pieces) for batch, pieces in kept)


def test_a_cost_function_is_released():
    def cost(length):
        return length

    held = weakref.ref(cost)
    mine = dp.indices(500) | dp.steps(lengths(), samples=20) | dp.divide(max_tokens=50, sample_cost=cost)
    del cost
    assert len(mine[0]) > 0 and held() is not None
    del mine
    assert held() is None


def test_planning_lets_other_threads_run():
    # With so long an interval, this thread gets the lock before the other's end only if the planner gives it up.
    planner, order = dp.pack(lengths(300_000), max_tokens=512), dp.indices(300_000)
    plans = []
    thread = threading.Thread(target=lambda: plans.append(order | planner))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        thread.start()
        meanwhile = len(plans)
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert (meanwhile, len(plans)) == (0, 1)


def test_threads_share_a_plan_that_calls_python():
    def make():
        planner = dp.bucket_by_cost(
            [lengths()], lambda n, most: n * most[0], max_cost=64, batches_per_step=2, window=20
        )
        return dp.indices(500) | planner | dp.balance(cost=len, window=2) | dp.divide(max_tokens=40, sample_cost=abs)

    def read(mine):
        return [list(batch) for step in mine for batch in step]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(read, [make()] * 8)) == [read(make())] * 8


@pytest.mark.parametrize("cost", ["dp.cost.linear", "lambda batch: time.sleep(0.0001) or 1"])
def test_the_interpreter_exits_while_threads_plan(cost):
    program = f"""if True:
        import atexit, threading, time
        atexit.register(lambda: print(dp.stats(plan, cost=len).samples))  # It runs after ours.
        import dataparallel as dp, numpy
        plan = dp.indices(300) | dp.pack(numpy.arange(300) % 9 + 1, max_tokens=20)
        def work():
            while True:
                try:
                    dp.stats(plan, cost={cost})
                except dp.error:
                    return
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "300\n", "")
