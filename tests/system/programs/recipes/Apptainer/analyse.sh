#!/bin/sh
total=0 round=0
while [ $((round += 1)) -le 100 ]; do
  step=0
  while [ $((step += 1)) -le 25000 ]; do total=$(((total * 31 + step) % 1000003)); done
  echo "$round" >>progress
done
echo "$total" >result
