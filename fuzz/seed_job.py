"""A job with many kinds of state, whose image and /proc files seed the fuzzers.

usage: seed_job.py DIRECTORY_FOR_PROC_FILES
"""

import array
import ctypes
import fcntl
import math
import mmap
import os
import select
import signal
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

libc = ctypes.CDLL(None)
libc.timer_create(time.CLOCK_MONOTONIC, None, ctypes.byref(ctypes.c_void_p()))
libc.timerfd_create(time.CLOCK_MONOTONIC, 0)
field = array.array("d", (math.sin(i / 1000) for i in range(100_000)))
shared = mmap.mmap(-1, 8192)
shared.write(b"shared")
deleted, _ = tempfile.mkstemp(dir=".")
fcntl.lockf(deleted, fcntl.LOCK_EX)
reading, writing = os.pipe()
os.write(writing, b"in flight")
pair = socket.socketpair()
pair[0].send(b"in flight")
poller = select.epoll()
poller.register(libc.eventfd(3, 0))
threading.Thread(target=signal.pause, daemon=True).start()

seeds = Path(sys.argv[1])
names = ["maps", "smaps", "stat", "status", "timers", *(f"fdinfo/{fd}" for fd in range(3, 12))]
for name in names:
    (seeds / name.replace("/", "-")).write_bytes(Path("/proc/self", name).read_bytes()[:4000])

if os.fork() == 0:
    signal.pause()
print("ready", flush=True)
signal.pause()
