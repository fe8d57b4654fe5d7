"""Three ranks take turns at random changes to the directory "tree".

The file "turns/SEED-N" starts change N of a series. The names are few, so that the ranks meet."""

import contextlib
import os
import random
import time

RANK = int(os.environ["PMI_RANK"])


def change(chance):
    def path(names):
        directories = chance.choice([[], [], ["d"], ["e"], ["d", "e"]])
        return os.path.join("tree", *directories, chance.choice(names))

    def write(mode):
        with open(path("abc"), mode) as file:
            if mode == "r+b":
                file.seek(chance.randrange(150000))
            file.write(chance.randbytes(chance.choice([5, 70000])))

    chance.choice(
        [
            lambda: write("wb"),
            lambda: write("ab"),
            lambda: write("r+b"),
            lambda: os.truncate(path("abc"), chance.randrange(9000)),
            lambda: os.unlink(path("abc")),
            lambda: os.rename(path("abc"), path("abc")),
            lambda: os.mkdir(path("de")),
            lambda: os.rmdir(path("de")),
            lambda: os.rename(path("de"), path("de")),
        ]
    )()


def await_turn(name):
    while not os.path.exists(f"turns/{name}"):
        time.sleep(0.001)


while True:
    started = [name for name in os.listdir("turns") if name.endswith("-0")]
    time.sleep(0.01)
    for seed in [name.removesuffix("-0") for name in started]:
        # Each rank takes one of the last turns, so none is still in the series when it ends.
        for turn in range(200):
            chance = random.Random(f"{seed}-{turn}")
            if (chance.randrange(3) if turn < 197 else turn % 3) == RANK:
                await_turn(f"{seed}-{turn}")
                with contextlib.suppress(OSError):
                    change(chance)
                os.close(os.open(f"turns/{seed}-{turn + 1}", os.O_CREAT))
        while os.path.exists(f"turns/{seed}-0"):
            time.sleep(0.01)
