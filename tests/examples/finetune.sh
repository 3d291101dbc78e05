#!/usr/bin/env bash
# Usage: finetune.sh FINETUNE PYTHON
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/examples/expect.sh
source "$root/tests/examples/expect.sh"
finetune=$1
cd "$work"

"$2" "$root/examples/finetune/write_chats.py" chats >written
read -r chats _ answers _ letters _ <written
"$finetune" chats --ranks 1 --cache alone | tee straight

# Each of the two epochs has every chat once. Its targets are the answers' letters, and the end of each answer.
[[ $(awk '/^epoch/ { chats += $5; targets += $7 } END { print chats, targets }' straight) == \
  "$((2 * chats)) $((2 * (letters + answers)))" ]]

# The model has learnt the answers, and nothing of the questions.
tail -n 1 straight | tr -d , | awk '{ exit !($7 == $3 && $11 < 0.25 * $3) }'

# Stopped on 4 processes and resumed on 3, it has the same loss in every step, and the same ending.
"$finetune" chats --backend shm --ranks 4 --stop-after 20 --save run >stopped
"$root/scripts/mpirun" 3 "$finetune" chats --resume run >resumed
diff straight <(head -n 20 stopped && cat resumed)

mv chats/train-00002-of-00003.parquet chats/test-00000-of-00001.parquet
refuses "split" "$finetune" chats
refuses "checkpoint" "$finetune" chats --split train --resume run
