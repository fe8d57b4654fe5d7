#!/bin/bash
# As tests/jobs/random_files.c, through the shell and coreutils.
mkdir tree || exit
RANDOM=$1
directories=('' '' a/ b/ a/b/) names=(a b x y z)
for ((step = $2; step > 0; step--)); do
  name=tree/${directories[RANDOM % 5]}${names[RANDOM % 5]}
  other=tree/${directories[RANDOM % 5]}${names[RANDOM % 5]}
  count=$((RANDOM % 20000))
  case $((RANDOM % 13)) in
    0 | 1) seq "$count" >"$name" ;;
    2 | 3) echo "$count" >>"$name" ;;
    4) echo "$count" 1<>"$name" ;;
    5) mkdir -p "$name" ;;
    6) mv "$name" "$other" ;;
    7) rm -r "$name" ;;
    8) cp -p "$name" "$other" ;;
    9) sed -i s/1/22/ "$name" ;;
    10) sort -S 16K -r -o "$other" "$name" ;;
    11) exec 3>>"$name" && echo held >&3 ;;
    12) cksum <"$name" ;;
  esac >>trace 2>/dev/null
  echo $? >>trace
done
