"""Fine-tunes a tiny Llama on the assistant's turns of conversations, and resumes on any number of ranks.

torchrun --standalone --nproc-per-node 4 finetune.py /tmp/run --stop-after 3
torchrun --standalone --nproc-per-node 3 finetune.py /tmp/run
"""

import argparse
import json
import random
from contextlib import nullcontext
from pathlib import Path

import dataparallel as dp
import torch
import torch.distributed as dist
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn.parallel import DistributedDataParallel
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

CHAT_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: "
    "{% if turn.role == 'assistant' %}{% generation %}{{ turn.content }};{% endgeneration %}"
    "{% else %}{{ turn.content }};{% endif %}{% endfor %}"
)


def write_chats(folder: Path) -> None:
    """Stands in for your data: conversations of one to four sums."""
    draw = random.Random(0)
    with open(folder / "sums.jsonl", "w") as file:
        for _ in range(60):
            messages = []
            for _ in range(draw.randint(1, 4)):
                a, b = draw.randint(0, 99), draw.randint(0, 99)
                messages += [{"role": "user", "content": f"{a}+{b}?"}, {"role": "assistant", "content": f"{a + b}"}]
            print(json.dumps({"messages": messages}), file=file)


def make_tokenizer() -> PreTrainedTokenizerFast:
    """Stands in for AutoTokenizer.from_pretrained: each byte is a token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({byte: number for number, byte in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return PreTrainedTokenizerFast(tokenizer_object=core, chat_template=CHAT_TEMPLATE)


def make_model() -> torch.nn.Module:
    """Stands in for AutoModelForCausalLM.from_pretrained."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=256, **sizes))


def tokenise(comm: dp.communicator, chats: Path, cache: Path) -> dp.token_store:
    tokenizer = make_tokenizer()

    def parse(lines: list[str]) -> object:
        conversations = [json.loads(line)["messages"] for line in lines]
        return tokenizer.apply_chat_template(conversations, return_dict=True, return_assistant_tokens_mask=True)

    disk = dp.local_storage(chats)
    lines = dp.line_records(comm, disk, dp.list_files(disk, suffix=".jsonl"), directory=cache)
    return dp.make_token_store(comm, lines, parse, directory=cache, key="bytes-chat-v1")


def plan_epoch(store: dp.token_store, epoch: int) -> dp.plan:
    return (
        dp.indices(len(store))
        | dp.shuffle(seed=7, epoch=epoch)
        | dp.pack(store.lengths, max_tokens=256, batches_per_step=6, oversize="truncate")
        | dp.train_on(store.trained_spans)
    )


def open_feed(comm: dp.communicator, store: dp.token_store, resume: dp.checkpoint | None) -> dp.feed:
    return dp.feed(
        comm,
        dp.mesh(comm),
        lambda epoch: plan_epoch(store, epoch),
        store,
        dp.collate_tokens(preset="hugging_face"),
        as_tensor=torch.from_dlpack,
        epochs=2,
        resume=resume,
        data_identity=store.identity,
    )


def backward(model: DistributedDataParallel, batch: dp.fed_batch) -> torch.Tensor:
    """Adds a batch to the step's gradient, and returns its share of this rank's loss."""
    with nullcontext() if batch.ends_step else model.no_sync():
        loss: torch.Tensor = batch.weight * model(**batch.data, num_items_in_batch=1).loss
        loss.backward()
    return loss.detach()


def train(run: Path, chats: Path | None = None, stop_after: int | None = None) -> None:
    comm = dp.torch_communicator()
    chats = chats or dp.build_once(comm, write_chats, directory=run / "cache", key="sums-v1")
    store = tokenise(comm, chats, run / "cache")

    model = DistributedDataParallel(make_model())
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    resume = None
    if (run / "state.pt").exists():
        state = torch.load(run / "state.pt")
        model.module.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        resume = dp.parse_checkpoint(state["data"])

    steps, loss = 0, torch.zeros(())
    with open_feed(comm, store, resume) as feed:
        for batch in feed:
            loss += backward(model, batch)
            if not batch.ends_step:
                continue
            optimizer.step()
            optimizer.zero_grad()
            dist.all_reduce(loss)
            if comm.rank == 0:
                print(f"epoch {batch.step.epoch} step {batch.step.number} loss {loss / comm.size:.4f}")
            steps, loss = steps + 1, torch.zeros(())
            if steps == stop_after:
                break

    if comm.rank == 0:
        state = {"model": model.module.state_dict(), "optimizer": optimizer.state_dict(), "data": str(feed.checkpoint)}
        torch.save(state, run / "state.new")
        (run / "state.new").replace(run / "state.pt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fine-tunes a tiny Llama on conversations. Start it with torchrun.")
    parser.add_argument("run", type=Path, help="a folder for the token store and the saved state")
    parser.add_argument("--chats", type=Path, help='a folder of .jsonl files whose lines have "messages"')
    parser.add_argument("--stop-after", type=int, metavar="STEPS")
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    train(arguments.run, arguments.chats, arguments.stop_after)
    dist.destroy_process_group()
