"""Drives tests/jobs/file_steps.c, whose head explains the steps."""

from harness import REFUSED


def start_steps(box, steps, *run_options, **options):
    line = ["ckpt", "run", "--image", "job.ckpt", *run_options, "--", box.job("file_steps")]
    process = box.start(*line, *steps.split(), **options)
    box.await_file("ready", process)
    return process


def evict_steps(box, steps, *run_options, **options):
    return box.evict(start_steps(box, steps, *run_options, **options))


def finish(box, *restart_options, **options):
    return box.finish_scenario(box.restart(*restart_options, **options))


def refusal(box, *restart_options):
    return box.restart(*restart_options).expect(REFUSED).stderr_text


def displaced(box):
    """The bytes of everything that restarts have displaced."""
    return sorted(path.read_bytes() for path in (box.dir / "job.ckpt.displaced").glob("*"))


def append(path, content):
    with open(path, "ab") as file:
        file.write(content)


def overwrite(path, offset, content):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(content)
