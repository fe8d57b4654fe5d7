"""An image beyond the format's limits is refused, within a cap on memory and CPU time.

Every checksum in these images is right, so only the limits stand in their way.
"""

import ctypes
import resource
import struct

import pytest
from harness import REFUSED

MIB = 1 << 20
HEADER_SIZE, CONTENT_SIZE, BLOCK_SIZE = 128, 16, 48
DATA_SIZE = 128 * 1024
EMPTY_PROCESS = bytes([3 << 1 | 1, 0])


class Hash(ctypes.Structure):
    _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]


def xxh3(data):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    function.restype = Hash
    return function(data, ctypes.c_size_t(len(data)))


def image(data=b"", repeats=0, size=None, **claimed):
    """The record is `data`, repeated. Returns the bytes, and the length that they claim to have."""
    digest = xxh3(data)
    stored = (digest.low, digest.high, HEADER_SIZE, len(data), 0, digest.low)
    blocks = b"".join(struct.pack("<IIQQQIIQ", n, 0xFFFFFFFF, *stored) for n in range(repeats))
    block_count = claimed.get("blocks", repeats)
    content_count = claimed.get("contents", 1)
    contents = struct.pack("<QII", size or len(data) * repeats, DATA_SIZE, block_count)
    tables = HEADER_SIZE + len(data)
    fields = (1, 0, 1, tables, content_count, block_count, xxh3(contents).low, xxh3(blocks).low)
    header = b"\x89CKPT\r\n\x1a" + struct.pack("<IiQQIIQQ64x", *fields)
    header += struct.pack("<Q", xxh3(header).low)
    length = tables + content_count * CONTENT_SIZE + block_count * BLOCK_SIZE
    return header + data + contents + blocks, length


def processes(mebibytes):
    return {"data": EMPTY_PROCESS * (DATA_SIZE // 2), "repeats": mebibytes * MIB // DATA_SIZE}


CASES = {
    "too many contents": ({"contents": (1 << 24) + 1}, "beyond the limits"),
    "too many blocks": ({"blocks": (1 << 30) + 1}, "beyond the limits"),
    "the most contents, all false": ({"contents": 1 << 24}, "malformed|cannot get"),
    "the most blocks, all false": ({"blocks": 1 << 30}, "malformed|cannot get"),
    "too large a content": ({"size": 1 << 48}, "malformed"),
    "too large a record": ({"size": 512 * MIB + 1}, "beyond the limits"),
    "the largest record, all holes": ({"size": 512 * MIB}, "cannot get"),
    "half a million processes": (processes(1), "its record|number of processes"),
    "a record that swells in decoding": (processes(32), "its record"),
}


def cap_resources():
    resource.setrlimit(resource.RLIMIT_AS, (256 * MIB, 256 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


@pytest.mark.parametrize("case", CASES)
def test_an_image_beyond_the_limits_is_refused(box, case):
    shape, reasons = CASES[case]
    content, length = image(**shape)
    with open(box.write("vast.ckpt", content, 0o600), "r+b") as file:
        file.truncate(length)
    for command in ("restart", "verify", "inspect"):
        refusal = box.run("ckpt", command, "vast.ckpt", status=REFUSED, preexec_fn=cap_resources)
        assert any(reason in refusal.stderr_text for reason in reasons.split("|"))
