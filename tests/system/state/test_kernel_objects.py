"""Event descriptors, System V objects, terminals and sockets."""

import re
import socket
import subprocess
import time

import pytest
from gated import GatedJob
from harness import NOBODY, REFUSED, WRONG_HOST, repeats, scenarios
from netns import NetworkNamespace

# A scenario whose name starts with "special" has a test of its own below.
ORDINARY = [
    (job, name)
    for job in ("events", "ipc", "terminals", "unix_sockets", "ip_sockets", "socket_state")
    for name in scenarios(job)
    if not name.startswith("special")
]


@pytest.fixture(autouse=True)
def _remove_system_v_objects(box):
    yield
    for mark in box.dir.glob("ipcrm *"):
        subprocess.run(mark.name.split(), check=False, capture_output=True)


@pytest.fixture
def net(box):
    with NetworkNamespace() as namespace:
        namespace.confine(box, NOBODY)
        yield namespace


@pytest.mark.parametrize(("job", "scenario"), ORDINARY)
def test_state_survives(box, job, scenario, request):
    if job in ("ip_sockets", "socket_state"):
        request.getfixturevalue("net")
    process = box.check_scenario(job, scenario)
    assert "warning" not in process.stderr_text


@pytest.mark.parametrize(
    ("forced", "job", "scenario"),
    [
        ("no-eventfd-mode", "events", "eventfds"),
        ("no-timerfd-ticks", "events", "timerfds"),
        ("no-inotify-next", "events", "inotify_watches"),
        ("no-kcmp", "events", "epoll_modes"),
        ("no-ipc-next-id", "ipc", "tree_attaches_by_id_later"),
        ("no-ipc-next-id", "ipc", "semaphores"),
        ("no-unix-diag", "unix_sockets", "closed_and_shut_down"),
        ("no-unix-diag", "unix_sockets", "listeners_and_their_connections"),
        ("no-unix-diag", "unix_sockets", "datagrams_keep_their_senders"),
        ("no-scm-count", "socket_state", "descriptors_in_flight"),
        ("no-queue-guard", "terminals", "typed_lines_and_their_echo"),
        ("no-large-buffers", "ip_sockets", "full_both_ways"),
        ("no-large-buffers,no-buffer-lock", "ip_sockets", "tree_streams_through_tcp"),
    ],
)
def test_fallbacks_for_older_kernels(box, forced, job, scenario, request):
    if job == "ip_sockets":
        request.getfixturevalue("net")
    box.check_scenario(job, scenario, env={"CKPT_FORCE": forced})


@pytest.mark.usefixtures("net")
@pytest.mark.parametrize(
    ("job", "scenario", "forced"),
    [
        ("ip_sockets", "full_both_ways", ""),
        ("ip_sockets", "full_both_ways", "no-large-buffers"),
        ("ip_sockets", "full_both_ways", "no-large-buffers,no-buffer-lock"),
        ("ip_sockets", "not_yet_accepted", ""),
        ("terminals", "full_of_small_writes", ""),
        ("terminals", "full_of_large_writes", ""),
        ("terminals", "typed_lines_and_their_echo", ""),
        ("unix_sockets", "packets_keep_their_edges", ""),
    ],
)
def test_bytes_taken_out_always_fit_back(box, job, scenario, forced):
    process = box.start_scenario(job, scenario, env={"CKPT_FORCE": forced})
    for _ in range(repeats(8, 300)):
        box.run("ckpt", "save", process.pid)
        time.sleep(0.03)  # The job fills any room that the checkpoint has left.
    box.finish_scenario(process)


@pytest.mark.parametrize("scenario", ["semaphores", "message_queue", "detached_segment_with_a_key"])
def test_objects_left_on_the_host_serve_without_namespaces(box, scenario):
    box.check_scenario("ipc", scenario, env={"CKPT_IDS": "new"})


def test_semaphores_that_cannot_keep_their_ids_are_refused(box):
    box.evict(box.start_scenario("ipc", "semaphores"))
    line = ["unshare", "--map-current-user", "--ipc", "ckpt", "restart", "--ids", "new", "job.ckpt"]
    assert "System V semaphore set" in box.run(*line, status=WRONG_HOST).stderr_text
    box.finish_scenario(box.restart("--ids", "new"))


@pytest.mark.parametrize(
    ("job", "scenario", "forced", "reason"),
    [
        ("socket_state", "special_locked_file_in_flight", "", "descriptors in flight"),
        ("ipc", "message_queue", "no-msg-copy", "System V message queue"),
    ],
)
def test_refusal_leaves_the_job_unharmed(box, job, scenario, forced, reason):
    process = box.start_scenario(job, scenario, env={"CKPT_FORCE": forced})
    assert reason in box.run("ckpt", "save", "--exit", process.pid, status=REFUSED).stderr_text
    box.finish_scenario(process)


@pytest.mark.usefixtures("net")
def test_what_cannot_come_back_draws_a_warning(box):
    box.evict(box.start_scenario("socket_state", "special_losses_that_are_told"))
    said = box.finish_scenario(box.restart()).stderr_text
    for loss in ("epoll set loses 1", "F_NOTIFY", "it had not yet sent", "SO_PEERCRED"):
        assert re.search(f"warning: .*{loss}", said), said


def test_inotify_tells_of_a_change_while_the_job_was_away(box):
    box.evict(box.start_scenario("events", "special_inotify_misses_a_write"))
    box.write("a/file", "changed")
    box.finish_scenario(box.restart())


def check_outside_peer(box, job, listener, env=None):
    listener.listen()
    listener.setblocking(False)
    process = box.start_scenario(job, "special_outside_peer", env=env)
    with listener.accept()[0]:
        box.evict(process)
        resumed = box.finish_scenario(box.restart())
    assert re.search("warning: .*outside the job.* reset", resumed.stderr_text)
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_tcp_peer_outside_the_job_comes_back_reset(box):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        check_outside_peer(box, "ip_sockets", listener, {"PORT": str(listener.getsockname()[1])})


def test_unix_peer_outside_the_job_comes_back_reset(box):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(box.dir / "outside"))
        box.give(box.dir / "outside")
        check_outside_peer(box, "unix_sockets", listener)


def test_address_that_the_host_lacks_becomes_loopback(box, net):
    def change_address(verb):
        subprocess.run(
            [*net.enter(), "ip", "address", verb, "192.0.2.7/32", "dev", "lo"], check=True
        )

    change_address("add")
    env = {"ADDRESS": "192.0.2.7"}
    box.evict(box.start_scenario("ip_sockets", "special_address_of_the_host", env=env))
    change_address("del")
    resumed = box.finish_scenario(box.restart())
    assert "does not have the job's address 192.0.2.7" in resumed.stderr_text


@pytest.mark.usefixtures("net")
@pytest.mark.parametrize(
    ("job", "scenario"),
    [
        ("ip_sockets", "same_addresses_and_options"),
        ("ip_sockets", "udp_datagrams"),
        ("unix_sockets", "listeners_and_their_connections"),
    ],
)
def test_address_in_use_is_refused(box, job, scenario):
    process = box.start_scenario(job, scenario)
    box.run("ckpt", "save", process.pid)
    box.run("cp", "job.ckpt", "copy.ckpt")
    refused = box.run("ckpt", "restart", "copy.ckpt", status=WRONG_HOST)
    assert "another program is using" in refused.stderr_text
    box.finish_scenario(process)


def test_a_restart_says_when_it_replaces_the_messages_of_a_posix_queue(box):
    script = f"""import ctypes
libc = ctypes.CDLL("librt.so.1")
queue = libc.mq_open(b"/{box.root.name}", os.O_CREAT | os.O_RDWR, 0o600, None)
gate(1); assert libc.mq_send(queue, b"later", 5, 0) == 0; gate(2)
libc.mq_unlink(b"/{box.root.name}")"""
    assert "has changed since the checkpoint" in GatedJob.python(box, script).crash().finish()
