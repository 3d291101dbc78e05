"""Ctrl-C, exits, forks and garbage collection, while our threads run Python. Each case is a process of its own."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import gc, itertools, os, signal, sys, threading, time
from pathlib import Path
from token_data import *

folder = write_tokens(Path(sys.argv[1]))
signal.signal(signal.SIGINT, signal.default_int_handler)

class storage:
    before_read = staticmethod(lambda: None)
    def list(self, _): return [self.stat("a.npy"), self.stat("b.npy")]
    def stat(self, name): return dp.file_info(name, (folder / name).stat().st_size)
    def read(self, name, offset, size):
        storage.before_read()
        return (folder / name).read_bytes()[offset : offset + size]

files = token_files(storage())
released = threading.Event()
once = threading.Lock()

def interrupt():
    if once.acquire(blocking=False): os.kill(os.getpid(), signal.SIGINT)

def interrupt_and_block():
    interrupt()
    released.wait()

def expect_interrupt(work):
    try: work()
    except KeyboardInterrupt: return
    sys.exit("it was not interrupted")
"""

CASES = {
    "only NumPy is imported": """
        list(feed_of(files))
        assert not {"torch", "pyarrow", "fsspec"} & set(sys.modules)
    """,
    "JAX, whose threads must not meet other tests' forks, takes a batch without a copy": """
        os.environ["JAX_PLATFORMS"] = "cpu"
        import jax
        jax.config.update("jax_enable_x64", True)
        for array in next(feed_of(files)).data.values():
            taken = jax.dlpack.from_dlpack(array)
            assert taken.unsafe_buffer_pointer() == array.ctypes.data and (np.asarray(taken) == array).all()
    """,
    "Ctrl-C stops the wait for a batch, and a stuck feed can be dropped": """
        storage.before_read = interrupt_and_block
        feeds = []
        expect_interrupt(lambda: (feeds.append(feed_of(files)), next(feeds[0])))
        assert all(feed.checkpoint.step == 0 for feed in feeds)
        feeds.clear()
        released.set()
    """,
    "a signal handler reads the checkpoint during a wait, which then goes on": """
        storage.before_read = released.wait
        feed, saved = feed_of(files), []
        signal.signal(signal.SIGALRM, lambda *_: (saved.append(feed.checkpoint.step), released.set()))
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        assert sorted(sequences_in(feed)) == DOCUMENTS and saved == [0]
    """,
    "a stuck read is named at the timeout": """
        storage.before_read = released.wait
        try: next(feed_of(files, timeout=1))
        except dp.storage_error as late: assert "within 1000 ms: the read of" in str(late)
        else: sys.exit(1)
        finally: released.set()
    """,
    "Ctrl-C stops the scan of files": """
        storage.before_read = interrupt_and_block
        expect_interrupt(lambda: token_files(storage()))
        released.set()
    """,
    "Ctrl-C in plan_of stays what it is": """
        expect_interrupt(lambda: feed_of(files, plan_of=lambda epoch: interrupt_and_block()))
    """,
    "Ctrl-C stops a parser, and the next call builds the store": """
        def endless(records):
            interrupt()
            while True: time.sleep(0.001)
        expect_interrupt(lambda: dp.make_token_store(ALONE, DOCUMENTS, endless, directory=folder, key="k"))
        assert len(dp.make_token_store(ALONE, DOCUMENTS, list, directory=folder, key="k")) == 40
    """,
    "feeds that are dropped half way end their threads": """
        threads = len(os.listdir("/proc/self/task"))
        for taken in range(30):
            list(itertools.islice(feed_of(files, epochs=dp.no_limit), taken))
        while len(os.listdir("/proc/self/task")) > threads: time.sleep(0.01)
    """,
    "a feed is freed on one of its own threads": """
        feeds, freed = [], threading.Event()
        def plan_of(epoch):
            if epoch == 1:
                released.wait()
                feeds.clear()
                freed.set()
            return packs_of(files)(epoch)
        feeds.append(feed_of(files, plan_of=plan_of, epochs=2, max_batches_ahead=99))
        released.set()
        freed.wait()
    """,
    "feeds are alive and busy at the exit": """
        storage.before_read = lambda: time.sleep(0.02)
        idle = feed_of(files, epochs=dp.no_limit)
        batch = next(idle)
        for _ in range(3):
            threading.Thread(target=lambda: all(feed_of(files, epochs=dp.no_limit)), daemon=True).start()
        threading.excepthook = lambda _: None
        time.sleep(0.1)
        just_begun = feed_of(files, epochs=dp.no_limit)
    """,
    "at the exit a feed is the last owner of an Arrow table in NumPy's memory": """
        import pyarrow as pa
        def open_feed():
            lists = pa.ListArray.from_arrays(np.arange(0, 101, 10, "int32"), np.arange(100, dtype="int32"))
            source = dp.table_tokens(pa.table({"input_ids": lists}))
            return feed_of(source, plan_of={0: dp.indices(10) | dp.pack([10] * 10, max_tokens=20)}.get)
        feed = open_feed()
        next(feed)
    """,
    "a forked child is refused the feed, keeps its batches, and makes another": """
        feed = feed_of(files, epochs=3)
        batches = [next(feed)]
        if (child := os.fork()) == 0:
            try: next(feed)
            except dp.config_error as refusal: assert "forked child" in str(refusal)
            else: sys.exit(1)
            feed.close()
            del feed
            assert sequences_in([next(feed_of(files))]) == sequences_in(batches)
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert sorted(sequences_in([*batches, *feed])) == sorted(DOCUMENTS * 3)
    """,
    "a second thread is refused": """
        entered = threading.Event()
        storage.before_read = lambda: (entered.set(), released.wait())
        feed = feed_of(files, workers=0)
        threading.Thread(target=next, args=[feed]).start()
        entered.wait()
        try: next(feed)
        except dp.config_error: pass
        else: sys.exit(1)
        finally: released.set()
    """,
}


@pytest.mark.parametrize("case", CASES)
def test_it_ends_cleanly(case, tmp_path):
    program = PRELUDE + textwrap.dedent(CASES[case])
    command = [sys.executable, "-B", "-W", "ignore::DeprecationWarning", "-c", program, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
