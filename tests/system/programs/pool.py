"""Worker processes with their queues, semaphores and a counter in shared memory."""

import hashlib
import multiprocessing

calls = multiprocessing.Value("i", 0)


def stretch(seed):
    with calls.get_lock():
        calls.value += 1
    for _ in range(6000):
        seed = hashlib.sha256(seed).digest()
    return seed


seeds = [bytes([number]) for number in range(12)]
with multiprocessing.get_context("fork").Pool(3) as pool:
    for step in range(40):
        seeds = pool.map(stretch, seeds, chunksize=1)
        print(step, calls.value, hashlib.sha256(b"".join(seeds)).hexdigest(), flush=True)
