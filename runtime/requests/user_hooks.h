// What the program has asked for through ckpt_add_hooks(), ckpt_disable() and ckpt_enable().
#pragma once

#include "ckpt/sys/signals.h"

namespace cr {

struct UserHook {
  void (*before)(void*) = nullptr;
  void (*after)(int, void*) = nullptr;
  void* data = nullptr;
};

bool add_user_hook(const UserHook& hook);  // False if there are too many.

// Hooks run with the signals in `mask` blocked. run_before_hooks() returns how many hooks there
// were, so that a hook which is added meanwhile gets no `after` call.
size_t run_before_hooks(SignalSet mask);
void run_after_hooks(size_t count, int outcome, SignalSet mask);

void disable_checkpoints();
bool enable_checkpoints();  // True if this call has ended the last ckpt_disable() in force.
bool are_checkpoints_disabled();
bool has_this_thread_disabled_checkpoints();
bool have_other_threads_disabled_checkpoints();

// An interpreter cannot run its hooks in a signal handler. It holds checkpoints back instead, gets
// `signal` when one is wanted, and then calls for the checkpoint itself. 0 ends the hold, and so
// does a fork or the loss of the signal's handler.
void hold_checkpoints(int signal);
bool are_checkpoints_held();
// Begins to send that signal to the first thread, unless checkpoints are disabled too. The caller
// holds the checkpoint lock.
void signal_holder();
void stop_signalling_holder();

// In the child of a fork(), where the other threads no longer exist.
void keep_only_own_disables();

}  // namespace cr
