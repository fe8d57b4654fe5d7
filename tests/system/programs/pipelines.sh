#!/bin/bash
# Pipelines, command substitution, and background jobs: short ones, and one that spans the script.
set -euo pipefail

sum=0
coproc tally { while read -r number; do echo $((sum += number)); done; }
seed=1
for step in {1..40}; do
  seq "$seed" $((seed + 15000)) | rev | sort | gzip | gunzip | cksum >"left.$step" &
  left=$!
  right=$(seq $((seed + 15000)) | tr 0-4 5-9 | sort -u | cksum)
  wait "$left"
  seed=$(($(cut -d ' ' -f 1 "left.$step") % 1000 + ${right%% *} % 1000))
  echo "$seed" >&"${tally[1]}"
  read -r total <&"${tally[0]}"
  echo "$step $seed $total"
done
