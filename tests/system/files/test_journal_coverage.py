"""Compares the journal with strace: each file that a real program changes by a system call must be
one that the journal has noted, and a call that this test does not know fails it too."""

import os
import re

import pytest
import real_programs
from gated import GatedJob
from harness import require

# For each call that changes a file, the positions of the changed paths among those that it names.
CHANGING = {
    (
        0,
    ): """write pwrite64 writev pwritev pwritev2 ftruncate truncate fallocate sendfile creat mkdir
        mkdirat mknod mknodat rmdir unlink unlinkat chmod fchmod fchmodat chown lchown fchown
        fchownat utime utimes futimesat utimensat""",
    (1,): "link linkat symlink symlinkat copy_file_range splice",
    (0, 1): "rename renameat renameat2",
}
POSITIONS = {call: places for places, calls in CHANGING.items() for call in calls.split()}
READING = [
    "access",
    "faccessat",
    "faccessat2",
    "chdir",
    "fchdir",
    "getcwd",
    "close",
    "dup",
    "dup2",
    "dup3",
    "fcntl",
    "flock",
    "fstat",
    "stat",
    "lstat",
    "newfstatat",
    "statx",
    "statfs",
    "fstatfs",
    "getdents64",
    "lseek",
    "read",
    "pread64",
    "readv",
    "preadv",
    "readlink",
    "readlinkat",
    "execve",
    "fsync",
    "fdatasync",
    "fadvise64",
    "getxattr",
    "lgetxattr",
    "fgetxattr",
    "listxattr",
    "llistxattr",
    "flistxattr",
    "poll",
    "ioctl",
    "pselect6",
    "sync_file_range",
    "inotify_add_watch",
]
# They set a mode in coreutils, and the journal takes back no other attribute.
ATTRIBUTES = ["setxattr", "fsetxattr", "removexattr", "fremovexattr"]
CALL = re.compile(r"(\w+)\((.*)\) += (-?\w+)")
PATH = re.compile(r'(?:\w+<([^>]*)>, )?"([^"]*)"(?!\.\.\.)|\d+<([^>]*)>')

TOOLS = {
    "coreutils": """tar cf old.tar old; gzip old/a; cp -a old copy; install -m 600 old/b installed
        sed -i s/b/c/ old/b; ln -s b old/link; touch old/c; mv old/d old/e; rm old/f
        mkdir out; tar xf old.tar -C out; xz old/g; split -l 1 old/h part
        awk '{print > "awk"}' old/h""",
    "compilers": """echo 'int main(){}' >m.cc; g++ -c m.cc; ar rs lib.a m.o; g++ m.o -o m; strip m
        echo 'class A {}' >A.java; javac A.java""",
    "perl": """perl -i -pe s/a/b/ old/a
        perl -MFile::Copy -e 'copy("old/b", "c"); truncate "old/c", 1'""",
    "node": """node -e 'fs.appendFileSync("old/a", "x"); fs.promises.copyFile("old/b", "old/c")
        fs.promises.rename("old/d", "e"); fs.promises.writeFile("old/f", "x")
        fs.rm("old/g", () => 0)
        fs.promises.mkdir("made"); fs.promises.symlink("a", "link")
        fs.utimes("old/h", 1, 1, () => 0)'""",
    "java": """echo 'class W { public static void main(String[] a) throws Exception {
        new java.io.RandomAccessFile("old/a", "rw").write(1); new java.io.File("old/b").delete();
        java.nio.file.Files.copy(java.nio.file.Path.of("old/c"),
            java.nio.file.Path.of("d")); } }' >W.java
        java W.java""",
}


def changed_paths(line, directory):
    match = CALL.match(line)
    if not match or match[3].startswith("-"):
        return []
    call, arguments = match[1], match[2]
    found = [
        os.path.normpath(os.path.join(base or directory, name) if name or base else described)
        for base, name, described in PATH.findall(arguments.replace('>, ""', ">, -"))
    ]
    if call in ("open", "openat", "openat2"):
        return found[:1] if re.search("O_TRUNC|O_EXCL", arguments) else []
    if call == "memfd_create":  # An older strace shows the name as if it were a path.
        return []
    if call == "mmap":
        return found[:1] if "MAP_SHARED" in arguments and "PROT_WRITE" in arguments else []
    if call in POSITIONS:
        return [found[place] for place in POSITIONS[call] if place < len(found)]
    is_known = call in READING or call in ATTRIBUTES
    assert is_known or not any(path.startswith(directory) for path in found), line
    return []


def paths_in_journal(box):
    """The texts of the log's records. The changes that a restart would undo are too few, since a
    file that the job has both made and removed needs none."""
    (log,) = (box.dir / ".job.ckpt.journal").glob("*/log")
    return {
        os.fsdecode(text)
        for text in re.findall(re.escape(bytes(box.dir)) + rb"[^\0]*", log.read_bytes())
    }


def missed_changes(box, script):
    box.mkdir("old")
    for name in "abcdefgh":
        box.write(f"old/{name}", f"{name}\n" * 3)
    traces = box.mkdir(box.root / "traces")
    strace = f"{require('strace')} -ff -y -s0 -qq -e trace=%file,%desc -o {traces}/t"
    job = GatedJob(box, "bash", "-ec", f'gate 3; {strace} bash -ec "$0"; gate 4', script)
    job.open(1).open(2).start().reach(3).save().open(3).reach(4)
    changed = {
        path
        for trace in traces.iterdir()
        for line in trace.read_text(errors="replace").splitlines()
        for path in changed_paths(line, str(box.dir))
        if path.startswith(f"{box.dir}/") and ".ckpt" not in path and "(deleted)" not in path
    }
    assert changed
    return changed - paths_in_journal(box)


@pytest.mark.parametrize("name", [*TOOLS, "make", "h5py", "R", "sqlite", "gfortran"])
def test_the_wrappers_miss_no_change(box, name):
    require({"compilers": "javac", "node": "node", "java": "java"}.get(name, "strace"))
    assert missed_changes(box, TOOLS.get(name) or real_programs.set_up(box, name)) == set()


def test_the_comparison_finds_what_a_static_program_changes(box):
    script = f"{require('busybox')} sh -c 'echo x >>old/a; rm old/b'"
    assert missed_changes(box, script) == {f"{box.dir}/old/a", f"{box.dir}/old/b"}
