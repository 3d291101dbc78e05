#!/usr/bin/env bash
# Usage: compare_batching.sh COMPARE_BATCHING
# shellcheck source=tests/examples/expect.sh
source "$(dirname "$0")/expect.sh"
compare=$1
file=$work/'a<b>&"c".csv'
printf 'length,count\n2,8\n6,8\n' >"$file"

prints '^fixed, 1 a batch +8 +16 +50\.00%' "$compare" "$file" --max-tokens 8 --ranks 2
prints '^bucketed +5 +10 +80\.00%' "$compare" "$file" --max-tokens 8 --ranks 2
prints '^packed +4 +8 +100\.00%' "$compare" "$file" --max-tokens 8 --ranks 2
prints 'a<b>&\\"c\\".csv",$' "$compare" "$file" --json --svg "$work/step.svg"
prints '>a&lt;b&gt;&amp;&quot;c&quot;.csv: 16 samples' cat "$work/step.svg"
prints '"lost_tokens": 16' "$compare" "$file" --max-tokens 4 --oversize truncate --json
prints '^packed +0 +0 ' "$compare" "$file" --max-tokens 1 --oversize skip --svg "$work/step.svg"
prints '^divided, 4 a step +4 ' "$compare" "$file" --max-tokens 8 --ranks 2 --step-samples 4
prints '^divided, 4 a step +0\.00% +10\.00% ' "$compare" "$file" --max-tokens 8 --ranks 2 --step-samples 4
prints '% +25\.00% 75\.00%$' "$compare" "$file" "$file" --repeats 1,3
prints '^divided' "$compare" "$file" --max-tokens 4 --ranks 2 --max-cp 2 --svg "$work/step.svg"
refuses 'power of two that divides' "$compare" "$file" --ranks 2 --max-cp 4
refuses 'one number for each file' "$compare" "$file" --repeats 1,2
refuses 'has length 6' "$compare" "$file" --max-tokens 4
refuses 'names the file of lengths' "$compare" "$file" --svg "$file"
printf '3\nfour\n' >"$file"
refuses 'line 2' "$compare" "$file"
