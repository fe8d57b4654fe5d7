// What the runtime in this process knows of its job between checkpoints, and the attributes with
// which the runtime declares its functions and variables. All of this is plain data in the job's
// memory, and so part of each image.
#pragma once

#include <atomic>
#include <climits>

#include "ckpt/protocol/membership.h"

// Exports a function of the API, or a wrapper, to the program.
#define CR_EXPORT extern "C" __attribute__((visibility("default")))

// Declares a thread-local variable. It uses the initial-exec model, because the other models may
// call malloc.
#define CR_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) __thread

// For a variable that a forked child must not inherit, such as a mutex that another thread of the
// parent may hold. The child sets all of the variable's bytes to zero, which must be the variable's
// initial value too.
#define CR_CLEARED_IN_CHILD [[gnu::section("ckpt_cleared_in_child")]] constinit

namespace cr {

struct Job {
  // False in a set-uid program and in a second copy of the runtime. Wrappers then only pass calls
  // on to libc.
  bool active = false;
  // A program with libckpt.a has a second copy when `ckpt run` also preloads libckpt.so.
  bool is_second_copy = false;
  // The keeper has put this runtime into the process, and traces the process; see
  // runtime/injected/.
  bool is_injected = false;
  bool accepts_new_ids = false;  // The user has given --ids new.
  // The program is one of Slurm's, and talks to daemons by their real addresses.
  bool is_slurm_client = false;
  Membership membership;
  // `environ` points here for CKPT_JOB, so that a restart can change the variable's value.
  MembershipEntry membership_entry{};
  // The id of this process. It differs from getpid() in a child of vfork(), which shares this
  // memory.
  int pid = 0;
  // The library to preload into programs that the job starts; empty if there is none.
  char runtime_library[PATH_MAX] = {};

  bool is_leader() const { return pid == membership.leader; }
};

extern Job job;

// Counts the restarts of this process, so that code can tell whether a restart has come between two
// steps.
extern std::atomic<uint32_t> resume_serial;

// Zeroes every CR_CLEARED_IN_CHILD variable.
void clear_variables_in_child();

}  // namespace cr
