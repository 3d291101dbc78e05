#!/usr/bin/env bash
# Usage: classify.sh CLASSIFY
root=$(dirname "$0")/../..
# shellcheck source=tests/examples/expect.sh
source "$root/tests/examples/expect.sh"
classify=$1
same_ending=$root/examples/classify/same-ending

# It learns: accuracy is at least twice the majority class's.
"$classify" --epochs 2 --ranks 4 | tee "$work/straight"
tr -d '%()' <"$work/straight" | awk '$1 == "held-out" { learnt = $5 > 2 * $8 } END { exit !learnt }'

# Stopped on 4 threads, resumed and stopped on 2 processes, and resumed on 3 under MPI.
prints "stopped after step 20 " "$classify" --epochs 2 --ranks 4 --state "$work/state" --stop-after 20
prints "from step 20 on 2 ranks" "$classify" --epochs 2 --backend shm --ranks 2 --state "$work/state" --stop-after 70
refuses "options changed" "$classify" --epochs 2 --state "$work/state" --max-tokens 300
"$root/scripts/mpirun" 3 "$classify" --epochs 2 --state "$work/state" | tee "$work/resumed"
grep -q "on 3 ranks" "$work/resumed"
"$same_ending" "$work/straight" "$work/resumed"

# The user's own text gives the same run however it was saved.
for k in {1..30}; do printf 'cat\tpurr mew %s\ndog\tbark woof %s\n' "$k" "$k"; done >"$work/clean.tsv"
{ printf '\xef\xbb\xbfLabel\tText\r\n\r\n' && sed 's/$/\r/' "$work/clean.tsv" && printf '\t\r\n'; } >"$work/saved.tsv"
"$classify" --data "$work/clean.tsv" >"$work/clean"
"$classify" --data "$work/saved.tsv" --ranks 1 >"$work/saved"
"$same_ending" "$work/clean" "$work/saved"
refuses DIFFERENT "$same_ending" "$work/clean" "$work/straight"
{ printf 'text\tlabel\n' && awk -F '\t' '{ print $2 "\t" $1 }' "$work/clean.tsv"; } >"$work/swapped.tsv"
refuses "columns look swapped" "$classify" --data "$work/swapped.tsv"
awk -F '\t' '{ print NR "\t" $2 }' "$work/clean.tsv" >"$work/ids.tsv"
refuses "60 labels for 60 texts" "$classify" --data "$work/ids.tsv"
{ printf 'My pets\t\n' && cat "$work/saved.tsv"; } >"$work/titled.tsv"
"$classify" --data "$work/titled.tsv" >"$work/titled"
"$same_ending" "$work/clean" "$work/titled"
sed '3s/cat/Cat/' "$work/clean.tsv" >"$work/misspelt.tsv"
prints "misspelt: 1, such as 'Cat'" "$classify" --data "$work/misspelt.tsv"
prints "The same ending" "$root/examples/classify/stop-and-resume" "$classify" --data "$work/misspelt.tsv"
printf 'cat,purr\n' >>"$work/clean.tsv"
refuses "line 61: expected a label, a tab" "$classify" --data "$work/clean.tsv"
refuses "of other data" "$classify" --data "$work/saved.tsv" --state "$work/state"
