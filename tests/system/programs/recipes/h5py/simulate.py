import time

import h5py
import numpy

state = numpy.random.default_rng(1).random(1 << 16)
with h5py.File("result", "w") as file:
    shape = (0, state.size)
    frames = file.create_dataset(
        "frames", shape, "f8", maxshape=(None, shape[1]), track_times=False
    )
    for step in range(120):
        state = 3.9 * state * (1 - state)
        frames.resize(step + 1, axis=0)
        frames[step] = state
        with open("progress", "a") as log:
            print(step, state.sum(), file=log)
        time.sleep(0.05)
