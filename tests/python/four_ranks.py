"""What test_torchrun.py runs on four ranks. It is one program, since each start imports Transformers on every rank."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import dataparallel as dp
import finetune
import numpy as np
import pytest
import torch
import torch.distributed as dist


def gathered(value):
    everyones = [None] * dist.get_world_size()
    dist.all_gather_object(everyones, value)
    return everyones


def check_packed_loss_and_gradient(comm, folder):
    chats = dp.build_once(comm, finetune.write_chats, directory=folder, key="chats")
    store = finetune.tokenise(comm, chats, folder)
    packed = torch.nn.parallel.DistributedDataParallel(finetune.make_model())
    loss = torch.zeros(())
    for batch in finetune.open_feed(comm, store, None):
        loss += finetune.backward(packed, batch)
        if batch.ends_step:
            break
    dist.all_reduce(loss)

    # The reference takes nothing from us but the step's sample numbers.
    tokenizer, model = finetune.make_tokenizer(), finetune.make_model()
    lines = (chats / "sums.jsonl").read_text().splitlines()
    step = finetune.plan_epoch(store, 0)[0]
    assert step.samples > 2 * len(step) and batch.step.batches_per_rank == 2
    total, targets = 0, 0
    for sample in np.concatenate([np.asarray(one) for one in step]):
        tokens, labels = [], []
        for turn in json.loads(lines[sample])["messages"]:
            for text, trained in (turn["role"] + ": ", False), (turn["content"] + ";", turn["role"] == "assistant"):
                ids = tokenizer.encode(text)
                tokens += ids
                labels += ids if trained else [-100] * len(ids)
        count = sum(label != -100 for label in labels)
        total += model(input_ids=torch.tensor([tokens]), labels=torch.tensor([labels])).loss * count
        targets += count
    (total / targets).backward()
    assert batch.step.targets == targets
    torch.testing.assert_close(loss / comm.size, total.detach() / targets, rtol=1e-6, atol=0)
    for ours, theirs in zip(packed.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=0, atol=1e-5 * theirs.grad.abs().max().item())


def check_builds(comm, folder):
    built = []

    def build(part, staging):
        built.append(part)
        (staging / "number").write_text(str(part))

    done = dp.build_once(comm, build, directory=folder, key="parts", parts=9)
    assert sorted(sum(gathered(built), [])) == list(range(9))
    assert (done / "7" / "number").read_text() == "7"
    with pytest.raises(dp.cache_error, match="ZeroDivisionError"):
        dp.build_once(comm, lambda staging: 1 / 0, directory=folder, key="fails")
    with pytest.raises(dp.missing_file_error, match="rank 1: .*absent"):
        dp.line_records(comm, dp.local_storage(done), ["absent" if comm.rank == 1 else "7/number"], directory=folder)
    with pytest.raises(dp.comm_error, match="ranks disagree on the mesh"):
        dp.mesh(comm, tp=2 if comm.rank == 3 else 1)


def numbered_store(comm, folder):
    """Each token says which sample it is of, and where in it."""
    samples = [list(range(100 * k, 100 * k + 3 + 7 * k % 30)) for k in range(50)]
    store = dp.make_token_store(comm, samples, list, directory=folder, key="numbered", part_bytes=4096)
    assert [store[k].tolist() for k in range(50)] == samples
    return store, sorted(sum(samples, []))


def real_tokens(feed):
    return [token for batch in feed if not batch.is_filler for token in batch.data["tokens"][batch.data["mask"]]]


def check_meshes(comm, store, all_tokens):
    mesh = dp.mesh(comm, cp=2, tp=2)
    assert mesh.group("cp") == [comm.rank % 2, comm.rank % 2 + 2] and mesh.size(["cp", "tp"]) == 4
    assert dp.subgroup(comm, mesh, "cp").rank == mesh.coordinate("cp")
    packs = dp.indices(50) | dp.pack(store.lengths, max_tokens=64, batches_per_step=4, multiple_of=mesh.multiple_of())
    tokens = gathered(real_tokens(dp.feed(comm, mesh, lambda epoch: packs, store)))
    assert tokens[0] == tokens[1] and tokens[2] == tokens[3] and sorted(tokens[0] + tokens[2]) == all_tokens

    steps = dp.indices(50) | dp.steps(store.lengths, samples=10)
    divide = dp.divide_options(max_tokens=16, max_cp=4, sample_cost=lambda length: length * length)
    batches = list(dp.feed(comm, dp.mesh(comm), lambda epoch: steps, store, divide=divide))
    assert any(batch.cp.ranks > 1 for batch in batches)
    assert sorted(sum(gathered(real_tokens(batches)), [])) == all_tokens


def check_failures_reach_all(comm, store):
    def plan_of(epoch):
        if epoch == 1 and comm.rank == 2:
            raise ValueError("no plan today")
        return dp.indices(50) | dp.pack(store.lengths, max_tokens=64, batches_per_step=4)

    feed = dp.feed(comm, dp.mesh(comm, tp=2), plan_of, store, epochs=2)
    with pytest.raises(dp.error, match="rank 2: .*ValueError: no plan today") as raised:
        list(feed)
    assert isinstance(raised.value.__cause__, ValueError) == (comm.rank == 2)
    assert feed.checkpoint.step == len(plan_of(0))
    with pytest.raises(dp.error, match="rank 1: .*KeyError: 1"):
        dp.run_together(comm, lambda: {0: 0, 2: 0, 3: 0}[comm.rank])


def check_online_division(comm):
    rollouts = [{"tokens": np.arange(4 + 9 * k) + 100 * comm.rank, "reward": k / 2} for k in range(comm.rank * 2)]
    lengths = [len(one["tokens"]) for one in rollouts]
    options = dp.divide_options(max_tokens=32, max_cp=2)
    step = dp.divide_online(comm, rollouts, lengths, options, prompts=[2] * len(lengths))
    assert step.samples == 12 and len(set(gathered(len(step)))) == 1
    collate = dp.collate_tokens()
    parts, targets = [], 0
    for batch in step:
        tokens = [step.sample(number)["tokens"] for number in batch]
        data = collate(batch, tokens)
        parts.append([int(data["tokens"][data["segments"] == k + 1].sum()) for k in range(len(batch))])
        targets += 0 if batch.is_filler else int((data["labels"] != -100).sum())
    assert sum(gathered(targets)) == step.targets
    assert dp.send_back(comm, step, parts, lambda a, b: a + b) == [one["tokens"].sum() for one in rollouts]
    with pytest.raises(dp.error, match="rank 1: .*pickle"):
        dp.divide_online(comm, [threading.Lock() if comm.rank == 1 else 0], [5], options)


def check_waits_end(comm):
    hasty, patient = dp.torch_communicator(timeout=5), dp.torch_communicator()
    if comm.rank == 0:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            dp.mesh(patient)
    elif comm.rank == 1:
        start = time.monotonic()
        with pytest.raises(dp.comm_error, match="Timed out"):
            dp.mesh(hasty)
        with pytest.raises(dp.comm_error):
            dp.mesh(hasty)
        assert time.monotonic() - start < 60
    return hasty, patient


def main(folder):
    dist.init_process_group("gloo")
    comm = dp.torch_communicator()
    kept = check_waits_end(comm)  # If a rank freed them, the others would see it leave.
    check_builds(comm, folder)
    store, all_tokens = numbered_store(comm, folder)
    check_meshes(comm, store, all_tokens)
    check_failures_reach_all(comm, store)
    check_online_division(comm)
    check_packed_loss_and_gradient(comm, folder)
    finetune.train(folder / "unbroken")
    finetune.train(folder / "broken", stop_after=2)
    dist.barrier()
    del kept
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
