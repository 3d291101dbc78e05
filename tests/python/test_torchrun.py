"""Real ranks under torchrun, with Gloo on loopback."""

import os
import re
import subprocess
import sys
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def torchrun(ranks, script, folder):
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONPATH": os.pathsep.join([str(ROOT / "examples/python"), os.environ.get("PYTHONPATH", "")]),
    }
    command = [ROOT / "scripts/on-loopback", "timeout", "600", sys.executable, "-m", "torch.distributed.run"]
    command += [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", "--master-port=29500", HERE / script, folder]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def losses_in(output):
    return [(place, float(loss)) for place, loss in re.findall(r"(epoch \d+ step \d+) loss ([\d.]+)", output)]


def test_a_run_that_stops_on_four_ranks_and_resumes_on_three_ends_as_an_unbroken_one(tmp_path):
    losses = losses_in(torchrun(4, "four_ranks.py", tmp_path))
    unbroken, before = losses[:-2], losses[-2:]
    stopped = torch.load(tmp_path / "broken/state.pt")
    output = torchrun(3, "three_ranks.py", tmp_path / "broken")
    assert output.count("noticed the lost rank") == 2

    assert len(unbroken) > 4 and unbroken[-1][1] < unbroken[0][1] - 0.3
    for (place, loss), (same_place, same_loss) in zip(unbroken, before + losses_in(output), strict=True):
        assert place == same_place and abs(loss - same_loss) < 2e-4
    wanted, resumed = (torch.load(tmp_path / run / "state.pt") for run in ("unbroken", "broken"))
    assert resumed["data"] == wanted["data"] != stopped["data"]
    torch.testing.assert_close(resumed["model"], wanted["model"], rtol=0, atol=5e-5)
    assert (stopped["model"]["lm_head.weight"] - wanted["model"]["lm_head.weight"]).abs().max() > 5e-3
