#!/bin/sh
# The init of the QEMU guest. Each folder in WORK has a file `plan` with the lines to run there, as
# an ordinary user. What they leave goes back to the host on the disk.

# Runs a command until its job has checked itself, and evicts it.
lap() {
  rmdir lap 2>/dev/null
  "$@" &
  while [ ! -d lap ] && kill -0 $! 2>/dev/null; do sleep 0.05; done
  kill -TERM $! 2>/dev/null
  wait $!
}

if [ $$ != 1 ]; then
  while read -r line; do
    eval "$line" </dev/null >>log 2>&1
    echo $? >>statuses
  done <plan
  exit
fi

/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
# shellcheck source=/dev/null
. /settings
chown -R user "$WORK"
for plan in "$WORK"/*/plan; do
  cd "${plan%/*}" && su user -c "PATH=$PREFIX/bin:/bin /init"
done
cd "$WORK" && uname -r >kernel && tar -cf /dev/nvme0n1 . && sync
poweroff -f
