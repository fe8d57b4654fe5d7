"""Dictionaries, big integers and a random generator, all of which carry over between steps."""

import hashlib
import random

generator = random.Random(1)
lengths = {1: 0}
digest = hashlib.sha256()
product = 1
for step in range(40):
    for _ in range(1000):
        path = [generator.randrange(1, 10**7)]
        while path[-1] not in lengths:
            path.append(path[-1] * 3 + 1 if path[-1] % 2 else path[-1] // 2)
        for distance, number in enumerate(reversed(path), lengths[path[-1]]):
            lengths[number] = distance
        product = product * (lengths[path[0]] + 1) % (2**4423 - 1)
    digest.update(hex(product).encode())
    print(step, len(lengths), digest.hexdigest(), flush=True)
