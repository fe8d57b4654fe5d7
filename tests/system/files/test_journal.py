"""After a crash, each file that the job has changed since its checkpoint is as it was then."""

import json
import os
import shutil

import pytest
from gated import GatedJob, displaced_bytes, tree_of
from harness import REFUSED, require, scenarios

MIB = 1 << 20
SET_UP = """
echo one >file; echo two >other; mkdir -p tree/inner empty; echo three >tree/inner/leaf
ln -s file link; ln other twin; mkfifo fifo; chmod 640 file; seq 40000 >long
touch -d "+2 hours" tree/inner/leaf
"""
CHANGES = {
    "create": "echo new >new; : >blank; mkdir -p a/b; echo c >a/b/c; ln -s x y; mkfifo z",
    "append": "echo more >>file; echo again >>file; echo new >>log",
    "rewrite": "echo changed >file; echo through >link; seq 9 >long",
    "overwrite": "printf XX | dd of=long bs=1 seek=100000 conv=notrunc status=none",
    "truncate": "truncate -s 70000 long; truncate -s 1M file; fallocate -p -o 0 -l 4096 long",
    "delete": "rm -r file link fifo tree empty other twin",
    "replace": "sed -i s/one/1/ file; echo x >part; mv part other; ln -sfn tree link",
    "rename": "mv file moved; echo more >>moved; mv other file; gzip moved",
    "rotate": "for i in 1 2 3; do mv -f long long.1; mv file long; echo $i >file; done",
    "move_tree": "mv tree moved; rm moved/inner/leaf; mkdir tree; echo x >moved/inner/new",
    "through_new_directory": "mkdir t; mv file t; mv t u; mv u/file out; rmdir u; mkdir u",
    "change_type": "rm -r tree file; echo x >tree; mkdir file; echo y >file/y",
    "link": "ln file second; rm file; echo more >>second; echo through >>twin",
    "attributes": "chmod 400 file; touch -d 2001-01-01 other; echo x >tree/x; chmod 500 tree",
    "copy": "cp -a tree copy; cp long file; tar cf all.tar tree; rm -r tree; tar xf all.tar",
    "link_with_two_names": "ln -s absent one; ln -P one two; rm one; mv two three",
    "read_only_tree": "mv tree empty/moved; chmod -R a-w empty/moved",
    "dated_ahead": "mv tree moved",
    "failed_rmdir": "rmdir tree/inner || rm -r tree/inner; echo x >tree/inner",
    "dangling_link": "ln -s absent pointer; echo x >pointer",
    "open_and_deleted": "exec 3<>long; rm long; echo scribble >&3",
}


@pytest.mark.parametrize(
    ("change", "force"),
    [(change, "") for change in CHANGES]
    + [(change, "no-links") for change in ("delete", "replace", "rotate", "open_and_deleted")]
    + [("rewrite", force) for force in ("no-fallocate", "no-close-range", "no-xattr")]
    + [("append", force) for force in ("another-boot", "remote-files")],
)
def test_changes_are_taken_back(box, change, force):
    job = GatedJob.shell(box, f"{SET_UP}gate 1\n{CHANGES[change]}\ngate 2")
    job.env["CKPT_FORCE"] = force
    job.start().reach(1).save()
    before = tree_of(box.dir, dates=True)
    job.open(1).reach(2).kill()
    after = tree_of(box.dir)
    assert tree_of(box.dir, dates=True) != before

    assert "warning" not in job.take_files_back()
    found = tree_of(box.dir, dates=True)
    if force == "no-links":  # Copies keep the bytes of two names, but not that they were one file.
        found["twin"][2] = before["twin"][2]
    assert found == before
    job.open(1).open(2).finish()
    if change not in ("rename", "copy") and force != "no-links":  # Archives hold dates.
        assert tree_of(box.dir) == after
    assert not (box.dir / ".job.ckpt.journal").exists()


@pytest.mark.parametrize("scenario", scenarios("file_calls"))
def test_every_kind_of_call_is_taken_back(box, scenario):
    job = GatedJob(box, box.job("file_calls"), scenario).start().reach(1).save()
    before = tree_of(box.dir, dates=True)
    job.open(1).reach(2).kill()
    assert tree_of(box.dir, dates=True) != before
    assert "warning" not in job.take_files_back()
    assert tree_of(box.dir, dates=True) == before


def test_what_is_taken_out_is_displaced(box):
    script = "echo a >log; echo a >total; gate 1; echo b >>log; echo c >total; echo d >new; gate 2"
    messages = GatedJob.shell(box, script).crash().finish("--log", "info")
    assert sorted(displaced_bytes(box)) == [b"b\n", b"c\n", b"d\n"]
    assert messages.count("job.ckpt.displaced/") == 3


def test_a_second_crash_goes_back_to_the_same_checkpoint(box):
    job = GatedJob.shell(box, "echo a >>log; gate 1; echo b >>log; mkdir made; gate 2").crash()
    (job.gates / "2.open").unlink()
    job.start().reach(2).kill().open(2).finish()
    assert (box.dir / "log").read_text() == "a\nb\n"


def test_changes_after_a_resumed_eviction_go_back_too(box):
    job = GatedJob.shell(box, "echo a >>log; gate 1; echo b >>log; mkdir made; gate 2").evict()
    job.start().reach(2).kill().open(2).finish()
    assert (box.dir / "log").read_text() == "a\nb\n"


def test_changes_across_failed_saves_go_back_to_the_last_image(box):
    script = "echo a >f; gate 1; echo b >>f; echo x >g; gate 2; mv f h; rm g; echo c >>h; gate 3"
    job = GatedJob.shell(box, script, image="images/job.ckpt")
    images = box.mkdir("images")
    job.start().reach(1).save()
    before = tree_of(box.dir)
    job.open(1).reach(2)
    # Larger than the journal, and smaller than the image.
    box.run("prlimit", "--fsize=200000", "--pid", job.leader())
    box.run("ckpt", "save", job.process.pid, status=REFUSED)
    assert len(list((images / ".job.ckpt.journal").iterdir())) == 2
    job.open(2).reach(3).kill().take_files_back()
    assert tree_of(box.dir) == before


def test_only_the_overwritten_blocks_of_a_large_file_are_kept(box):
    script = """
fd = os.open("data", os.O_RDWR | os.O_CREAT)
for block in range(40): os.write(fd, bytes([block + 1]) * (1 << 20))
gate(1)
os.pwrite(fd, b"header", 0); os.pwrite(fd, b"middle", 20 << 20); os.write(fd, b"tail")
gate(2)"""
    job = GatedJob.python(box, script).crash()
    (data,) = (box.dir / ".job.ckpt.journal").glob("*/data")
    assert data.stat().st_size == 2 * 64 * 1024
    job.take_files_back()
    assert (box.dir / "data").read_bytes() == b"".join(bytes([b + 1]) * MIB for b in range(40))
    (kept,) = (box.dir / "job.ckpt.displaced").iterdir()
    assert kept.read_bytes().startswith(b"header")
    assert kept.stat().st_blocks * 512 < MIB


@pytest.mark.parametrize("size", [4096, 20 * MIB])
@pytest.mark.parametrize("mapped_first", [True, False])
def test_writes_through_a_mapping_go_back(box, size, mapped_first):
    script = f"""import mmap
file = open("data", "w+b"); file.truncate({size})
{"" if mapped_first else "gate(1)"}
memory = mmap.mmap(file.fileno(), 0)
{"gate(1)" if mapped_first else ""}
memory[7] += 1; memory[-1] += 1
gate(2)"""
    job = GatedJob.python(box, script).crash()
    (job.gates / "2.open").unlink()
    job.start().reach(2).kill().open(2).finish()
    data = (box.dir / "data").read_bytes()
    assert (data[7], data[-1]) == (1, 1)


def test_a_deleted_file_that_is_still_open_can_be_saved(box):
    script = """echo old >data; gate 1; exec 3<>data; rm data; gate 2; read -r line <&3
    echo "$line" >result"""
    job = GatedJob.shell(box, script).start().reach(1).save().open(1).reach(2).save().kill()
    job.open(2).finish()
    assert tree_of(box.dir).keys() == {"result"}
    assert (box.dir / "result").read_text() == "old\n"


def test_a_file_on_another_mount_is_kept_there(box, request):
    name = f"/dev/shm/{box.root.name}"
    request.addfinalizer(lambda: shutil.rmtree(name))
    box.write(box.mkdir(box.dir / name) / "input", "precious")
    job = GatedJob.shell(box, f"gate 1; cat {name}/input >>out; rm {name}/input; gate 2").crash()
    (epoch,) = (box.dir / ".job.ckpt.journal").iterdir()
    assert len(os.listdir(f"/dev/shm/.ckpt-deleted-{epoch.name}")) == 1
    job.finish()
    assert (box.dir / "out").read_text() == "precious"
    assert not os.path.exists(f"/dev/shm/.ckpt-deleted-{epoch.name}")


def test_an_input_that_the_job_has_since_changed_is_no_edit(box):
    box.write("job.sh", 'gate 0; gate 1; echo b >>"$1"; gate 2')
    box.write("data", "a\n")
    GatedJob(box, "bash", "job.sh", "data").crash().finish()
    assert (box.dir / "data").read_text() == "a\nb\n"


def test_a_working_directory_that_the_job_has_removed_comes_back(box):
    script = "mkdir work; cd work; echo a >f; gate 1; cat f >>../out; cd ..; rm -r work; gate 2"
    GatedJob.shell(box, script).crash().finish()
    assert tree_of(box.dir).keys() == {"out"}
    assert (box.dir / "out").read_text() == "a\n"


LINKED = r"""
#include <ckpt.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
static void add(const char* line) {
  FILE* log = fopen("log", "a");
  fputs(line, log);
  fclose(log);
}
int main(void) {
  int go[2];
  if (pipe(go) != 0) return 1;
  if (fork() == 0) {
    char byte;
    if (read(go[0], &byte, 1) == 1) add("child\n");
    return 0;
  }
  add("before\n");
  const int outcome = ckpt();
  add("after\n");
  if (write(go[1], "", 1) != 1) return 1;
  wait(NULL);
  return outcome == CKPT_RESUMED ? 0 : 7;
}
"""


def test_a_linked_program_and_its_child_keep_a_journal(box):
    box.write("job.c", LINKED)
    box.run("ckpt", "compile", require("cc"), "job.c", "-o", "job")
    box.run("./job", status=7)
    for _ in range(2):
        box.run("./job", "-_restart", "job.ckpt")
        assert (box.dir / "log").read_text() == "before\nafter\nchild\n"


def test_inspect_and_verify_show_what_a_restart_would_undo(box):
    change = "echo x >new; echo x >>file; rm fifo; mv tree moved; echo x >long; chmod 600 other"
    GatedJob.shell(box, f"{SET_UP}gate 1\n{change}\ngate 2").crash()
    before = tree_of(box.dir, dates=True)
    undo = json.loads(box.run("ckpt", "inspect", "--json", "job.ckpt").stdout_text)["undo"]
    assert undo["journal"] == str(box.dir / ".job.ckpt.journal")
    expected = {
        "new": "remove",
        "file": "cut back",
        "fifo": "bring back",
        "tree": "rename back",
        "long": "rewrite",
        "other": "reset mode or date",
    }
    assert {os.path.basename(row["path"]): row["action"] for row in undo["changes"]} == expected
    for command in ("inspect", "verify"):
        lines = [
            line.split() for line in box.run("ckpt", command, "job.ckpt").stdout_text.split("\n")
        ]
        assert ["cut", "back", str(box.dir / "file")] in lines
    assert tree_of(box.dir, dates=True) == before


def test_no_journal_leaves_closed_files_as_they_are(box):
    script = "exec 3>out; gate 1; echo a >&3; echo a >>log; gate 2"
    job = GatedJob.shell(box, script, options=["--no-journal"]).crash()
    assert not (box.dir / ".job.ckpt.journal").exists()
    job.finish()
    assert [(box.dir / name).read_text() for name in ("out", "log")] == ["a\n", "a\na\n"]


@pytest.mark.parametrize("from_the_start", [True, False])
def test_shared_leaves_a_file_out_of_the_journal(box, from_the_start):
    script = "mkdir logs; gate 1; echo a >>logs/run.log; echo a >>mine; gate 2"
    shared = ["--shared", "**/*.log"]
    job = GatedJob.shell(box, script, options=shared * from_the_start).crash()
    assert "warning" not in job.finish(*shared)
    assert [(box.dir / name).read_text() for name in ("mine", "logs/run.log")] == ["a\n", "a\na\n"]


def test_the_job_sees_nothing_of_the_journal(box):
    script = "echo a >f; gate 1; mv f g; stat -c %h g >links; env | grep -c CKPT_EPOCH >seen || :"
    GatedJob.shell(box, script).start().reach(1).save().open(1).process.expect(0)
    assert [(box.dir / name).read_text() for name in ("links", "seen")] == ["1\n", "0\n"]


def test_the_job_lists_no_journal_and_git_passes_over_it(box):
    script = "echo a >old; gate 1; rm old; find . -name '*journal*' -o -name log >../found; gate 2"
    box.run(require("git"), "init", "-q")
    box.write(box.root / "found", "")
    GatedJob.shell(box, script.replace("find .", "find . -name .git -prune -o")).crash()
    assert (box.dir / ".job.ckpt.journal").is_dir()
    assert (box.root / "found").read_text() == "./.git\n"
    assert "journal" not in box.run("git", "status", "--porcelain", "-uall").stdout_text


def test_the_job_can_remove_the_directory_that_holds_its_journal(box):
    box.mkdir("work")
    job = GatedJob.shell(box, "echo a >work/f; gate 1; rm -r work", image="work/job.ckpt")
    job.start().reach(1).save().open(1).process.expect(0)
    assert not (box.dir / "work").exists()


def test_a_kept_link_is_not_counted_among_a_files_names(box):
    script = "echo a >a; ln a b; gate 1; rm a; stat -c %h b >links; gzip b"
    GatedJob.shell(box, script).start().reach(1).save().open(1).process.expect(0)
    assert (box.dir / "links").read_text() == "1\n"
