// What the program has asked of checkpoints through the API: to call its hooks, and to hold off.
#pragma once

#include "ckpt/sys/signals.h"

namespace cr {

struct UserHook {
  void (*before)(void*) = nullptr;
  void (*after)(int, void*) = nullptr;
  void* data = nullptr;
};

bool add_user_hook(const UserHook& hook);  // False if there are too many.

// Hooks run with the signals in `mask` blocked. The first returns how many it saw, for the second.
size_t run_before_hooks(SignalSet mask);
void run_after_hooks(size_t count, int outcome, SignalSet mask);

void disable_checkpoints();
bool enable_checkpoints();  // True if that was the last one.
bool are_checkpoints_disabled();
bool has_this_thread_disabled_checkpoints();
bool have_other_threads_disabled_checkpoints();

void reset_user_hooks_after_fork();

}  // namespace cr
