// What the runtime in this process knows of its job between checkpoints. All of it is plain data
// that is part of the image.
#pragma once

#include <climits>

#include "ckpt/job/membership.h"

// Gives a function of the API, or a wrapper, to the program.
#define CR_EXPORT extern "C" __attribute__((visibility("default")))

// Other models of thread-local storage may call malloc.
#define CR_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) __thread

namespace cr {

struct Job {
  // False in a set-uid program and in a second copy of the runtime. Wrappers then only pass calls
  // on.
  bool active = false;
  Membership membership;
  // What `environ` holds for CKPT_JOB. Both this and the library are current after a restart.
  MembershipEntry membership_entry{};
  char runtime_library[PATH_MAX] = {};  // Empty unless programs that the job starts are preloaded.
  int pid = 0;  // Not the caller's in a child of vfork(), which shares this memory.
};

extern Job job;

}  // namespace cr
