"""Checkpoints for a Python program that runs under `ckpt run`.

    import ckpt
    if ckpt.save_and_exit():
        print("resumed", ckpt.restart_count(), "times")

This module needs Python 3.6, and nothing but its standard library.
"""

import contextlib
import ctypes
import os
import shlex
import signal
import sys
import threading
import traceback
from typing import Callable, Iterator, List, Optional, Tuple

__all__ = ["Error", "add_hooks", "disabled", "restart_count", "save", "save_and_exit"]

_FAILED, _RESUMED = -1, 1
# Its default action is to do nothing, which matters once Python has removed its handlers to exit.
_HOOK_SIGNAL = signal.SIGURG

_runtime = ctypes.CDLL(None)
_is_in_job = hasattr(_runtime, "ckpt_proceed")
_hooks: List[Tuple[Callable[[], object], Callable[[bool], object]]] = []
_lock = threading.Lock()
_this_thread = threading.local()


class Error(RuntimeError):
    """No checkpoint was taken. The job runs on, and its previous image is whole."""


def save() -> bool:
    """Saves the job. Returns False once the image is on disk, and True in the resumed job."""
    return _save("ckpt")


def save_and_exit() -> bool:
    """Saves the job and exits with status 85. Returns True in the resumed job."""
    return _save("ckpt_and_exit")


def restart_count() -> int:
    """Returns how often the job has been resumed."""
    return int(_runtime.ckpt_restart_count()) if _is_in_job else 0


@contextlib.contextmanager
def disabled() -> Iterator[None]:
    """Holds checkpoints off during a `with` block. One that is asked for meanwhile follows it."""
    if _is_in_job:
        _runtime.ckpt_disable()
    outer = _forbid_saves("a checkpoint cannot be made inside `with ckpt.disabled()`")
    try:
        yield
    finally:
        _forbid_saves(outer)
        if _is_in_job:
            _runtime.ckpt_enable()


def add_hooks(
    before: Optional[Callable[[], object]] = None, after: Optional[Callable[[bool], object]] = None
) -> None:
    """Has `before()` and `after(resumed)` called around every checkpoint.

    Call this in the main thread. For a checkpoint that the program has not called for, the hooks
    run in the main thread too, between two of its steps, as a signal handler does.
    """
    if _is_in_job:
        signal.signal(_HOOK_SIGNAL, _serve_requests)
        _runtime.ckpt_hold(_HOOK_SIGNAL)
    _hooks.append((before or (lambda: None), after or (lambda resumed: None)))


def _forbid_saves(reason: str) -> str:
    """Makes this thread's saves fail, unless `reason` is empty. Returns the reason before."""
    before: str = getattr(_this_thread, "obstacle", "")
    _this_thread.obstacle = reason
    return before


def _save(function: str) -> bool:
    if not _is_in_job:
        line = " ".join(map(shlex.quote, [os.path.basename(sys.executable), *sys.argv]))
        raise Error(f"the program does not run under ckpt; start it with: ckpt run -- {line}")
    if getattr(_this_thread, "obstacle", ""):
        raise Error(_this_thread.obstacle)
    try:
        with _lock:
            return _call_between_hooks(function, _raise_again)
    finally:
        _serve_requests()


def _serve_requests(*_: object) -> None:
    # Whoever holds the lock looks for requests again after releasing it.
    while _hooks and _runtime.ckpt_is_wanted() and _lock.acquire(blocking=False):
        try:
            # The job may be about to lose its node, so a hook's failure does not stop the save.
            _call_between_hooks("ckpt_proceed", traceback.print_exc)
        except Error:
            pass  # ckpt has printed the reason.
        finally:
            _lock.release()


def _raise_again() -> None:
    raise  # noqa: PLE0704  # The caller is handling an exception.


def _call_between_hooks(function: str, handle_exception: Callable[[], None]) -> bool:
    outcome = _FAILED

    def call(hook: Callable[[], object]) -> None:
        try:
            hook()
        except Exception:
            handle_exception()

    def call_after(hook: Callable[[bool], object]) -> None:
        call(lambda: hook(outcome == _RESUMED))

    with contextlib.ExitStack() as stack:
        outer = _forbid_saves("a checkpoint cannot be made from one of its own hooks")
        stack.callback(_forbid_saves, outer)
        for before, after in list(_hooks):
            call(before)
            stack.callback(call_after, after)
        outcome = getattr(_runtime, function)()
        if outcome == _FAILED:
            _runtime.ckpt_last_error.restype = ctypes.c_char_p
            raise Error(_runtime.ckpt_last_error().decode(errors="replace"))
    return outcome == _RESUMED
