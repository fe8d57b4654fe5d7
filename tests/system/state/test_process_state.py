"""State of a process, a thread or a mapping is restored, or is refused by name, or is warned of."""

import os
import shutil

import pytest
from harness import GLIBC, REFUSED, lacking, require, scenarios

WITHOUT_GLIBC_RSEQ = {"GLIBC_TUNABLES": "glibc.pthread.rseq=0"}
RESTORED = [
    (job, name) for job in ("mappings", "settings", "job_control") for name in scenarios(job)
]


def start(box, job, scenario, launcher=(), **options):
    line = ["ckpt", "run", "--image", "job.ckpt", "--", box.job(job), scenario]
    process = box.start(*launcher, *line, **options)
    box.await_file("ready", process)
    if (box.dir / "lacking").exists():
        lacking(f"the kernel's support for {scenario}", allowed_in_ci=True)
    return process


def check_generations(box, job, scenario, env, evictions=2):
    process = start(box, job, scenario, env=env)
    box.run("ckpt", "save", process.pid)
    for _ in range(evictions):
        assert "warning" not in box.evict(process).stderr_text
        process = box.restart(env=env)
    assert "warning" not in box.finish_scenario(process).stderr_text


@pytest.mark.parametrize(("job", "scenario"), RESTORED)
def test_state_comes_back(box, job, scenario):
    if scenario == "absolute_timers" and GLIBC < 34:
        lacking("glibc 2.34, before which the restart warns of a timer's date")
    check_generations(box, job, scenario, WITHOUT_GLIBC_RSEQ if "rseq" in scenario else {})


@pytest.mark.parametrize(
    ("force", "job", "scenario"),
    [
        ("", "mappings", "sparse_static_array"),
        ("no-pagemap-scan", "mappings", "sparse_static_array"),
        ("no-pagemap-scan", "mappings", "guard_pages"),
        ("no-guard-report", "mappings", "guard_pages"),
        ("no-guard-report,no-pagemap-scan", "mappings", "guard_pages"),
        ("other-numa-nodes", "mappings", "numa_policy_of_mapping"),
        ("other-numa-nodes", "settings", "numa_policy_of_thread"),
        ("no-filter-count", "settings", "seccomp_filters_of_threads"),
        ("no-set-tid", "job_control", "subreapers_adopt_from_other_sessions"),
    ],
)
def test_fallback(box, force, job, scenario):
    check_generations(box, job, scenario, {"CKPT_FORCE": force}, evictions=4)


@pytest.mark.parametrize("scenario", ["numa_policy_of_thread", "seccomp_filters_of_threads"])
def test_state_of_threads_comes_back_with_new_ids(box, scenario):
    check_generations(box, "settings", scenario, {"CKPT_IDS": "new"})


def test_threads_that_cannot_keep_their_ids_are_warned_of(box):
    box.evict(start(box, "settings", "options_of_one_thread"))
    process = box.finish_scenario(box.restart(env={"CKPT_FORCE": "no-userns"}))
    assert "warning: the job gets new process and thread ids" in process.stderr_text


def test_stopped_child_is_stopped_again_after_a_save(box):
    process = start(box, "job_control", "stopped_child_takes_no_step")
    for _ in range(2):
        box.run("ckpt", "save", process.pid)
    box.finish_scenario(process)


def expect_refusal(box, process, words):
    assert words in box.run("ckpt", "save", "--exit", process.pid, status=REFUSED).stderr_text
    assert not (box.dir / "job.ckpt").exists()
    box.finish_scenario(process)


def with_capabilities(box, *more):
    """A launcher that gives the job a user namespace in which it is root."""
    launcher = [require("unshare"), "--map-root-user", *more]
    if box.start(*launcher, "true").wait() != 0:
        lacking("user namespaces")
    return launcher


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        ("filter_before_exec", "seccomp filter"),
        ("thread_with_own_directory", "working directory of its own"),
        ("thread_with_own_descriptors", "descriptor table of its own"),
        ("user_namespace", "user namespace"),
    ],
)
def test_confinement_is_refused(box, scenario, words):
    expect_refusal(box, start(box, "confinement", scenario), words)


@pytest.mark.parametrize(
    ("scenario", "words"),
    [("uts_namespace", "UTS namespace"), ("smaller_bounding_set", "capabilities")],
)
def test_privileged_confinement_is_refused(box, scenario, words):
    expect_refusal(box, start(box, "confinement", scenario, with_capabilities(box)), words)


def test_changed_credentials_are_refused(box):
    if os.geteuid() != 0:
        lacking("root", allowed_in_ci=True)
    process = start(box, "confinement", "other_group", user=0, group=0)
    message = box.run("ckpt", "save", process.pid, status=REFUSED, user=0, group=0).stderr_text
    assert "user or group ids" in message
    box.finish_scenario(process)


WAIT = "mkdir ready; until [ -e proceed ]; do :; done"


def test_changed_root_is_refused(box):
    box.mkdir("root")
    script = 'mount --rbind / root && exec ckpt run --image job.ckpt -- chroot root sh -c "$1"'
    launcher = with_capabilities(box, "--mount")
    body = f"cd {box.dir}; {WAIT}; mkdir passed"
    path = {"PATH": box.env["PATH"] + ":/usr/sbin"}
    process = box.start(*launcher, "sh", "-c", script, "sh", body, env=path)
    box.await_file("ready", process)
    expect_refusal(box, process, "root directory")


def test_step_with_its_own_mounts_delays_the_checkpoint_and_then_fails_it(box):
    step = " ".join(with_capabilities(box, "--mount"))
    script = f"{step} sh -c '{WAIT}' && mkdir passed"
    process = box.start("ckpt", "run", "--image", "job.ckpt", "--", "sh", "-c", script)
    box.await_file("ready", process)
    expect_refusal(box, process, "mount namespace")


@pytest.mark.parametrize(
    ("scenario", "words"), [("session_keyring", "keyrings"), ("cpu_time_limit", "ulimit -t")]
)
def test_loss_is_warned_of(box, scenario, words):
    box.evict(start(box, "confinement", scenario))
    assert words in box.finish_scenario(box.restart()).stderr_text


def test_kernel_without_guard_pages_warns(box):
    box.evict(start(box, "mappings", "guard_pages"))
    box.mkdir("unguarded")
    process = box.finish_scenario(box.restart(env={"CKPT_FORCE": "no-guard-pages"}))
    assert "guard pages" in process.stderr_text


def test_filter_that_a_checkpoint_would_trip_is_warned_of_at_once(box):
    process = start(box, "confinement", "fatal_filter")
    assert "seccomp" in process.stderr_text
    box.finish_scenario(process)


@pytest.mark.parametrize("ids", ["keep", "new"])
def test_program_that_is_gone_is_warned_of(box, ids):
    program = shutil.copy(box.job("settings"), box.dir)
    process = box.start("ckpt", "run", "--image", "job.ckpt", "--", program, "proc_files")
    box.await_file("ready", process)
    box.evict(process)
    os.remove(program)
    assert "/proc/self/exe" in box.finish_scenario(box.restart("--ids", ids)).stderr_text
