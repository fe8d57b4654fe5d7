"""Python threads that multiply matrices in OpenBLAS's own threads, one at a time."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy

blas = threading.Lock()  # Concurrent calls would be split, and so rounded, in varying ways.


def advance(matrix):
    with blas:
        product = matrix @ matrix.T
    return numpy.sin(product + numpy.fft.fft(matrix).real)


generator = numpy.random.default_rng(1)
matrices = [generator.random((320, 320)) for _ in range(4)]
with ThreadPoolExecutor(3) as pool:
    for step in range(40):
        matrices = list(pool.map(advance, matrices))
        print(step, hashlib.sha256(numpy.array(matrices).tobytes()).hexdigest(), flush=True)
