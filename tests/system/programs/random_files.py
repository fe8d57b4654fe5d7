"""As tests/jobs/random_files.c, through Python's library."""

import os
import random
import shutil
import sqlite3
import sys
import tempfile
import zlib
from pathlib import Path

chance = random.Random(sys.argv[1])


def choose():
    return Path("tree", chance.choice(["", "", "a", "b", "a/b"]), chance.choice("abxyz"))


def write(path, mode, data):
    with open(path, mode) as file:
        file.seek(chance.randrange(100_000) if mode == "r+b" else 0)
        return file.write(data)


def replace_whole(path, data):
    fd, name = tempfile.mkstemp(dir="tree")
    try:
        with open(fd, "wb") as file:
            file.write(data)
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)


def take_step(database):
    path, other = choose(), choose()
    data = chance.randbytes(chance.choice([9, 200, 90_000]))
    operations = [
        lambda: write(path, chance.choice(["wb", "ab", "r+b", "xb"]), data),
        lambda: write(path, "wb", data),
        lambda: replace_whole(path, data),
        lambda: path.mkdir(parents=True),
        lambda: path.rename(other),
        lambda: shutil.rmtree(path) if path.is_dir() else path.unlink(),
        lambda: shutil.copy2(path, other),
        lambda: os.truncate(path, len(data)),
        lambda: zlib.crc32(path.read_bytes()),
        lambda: database.execute("insert into t values (?)", [data]).lastrowid,
        lambda: database.execute("delete from t where rowid % 7 = ?", [len(data) % 7]).rowcount,
    ]
    try:
        return chance.choice(operations)()
    except OSError as error:
        return error.errno


os.mkdir("tree")
connection = sqlite3.connect("data.db", isolation_level=None)
connection.executescript("pragma synchronous = off; create table t(x)")
for _ in range(int(sys.argv[2])):
    result = take_step(connection)
    with open("trace", "a") as trace:
        print(result, file=trace)
