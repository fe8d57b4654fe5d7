// The finished plan that the loader carries out. It lies beside the loader's code, and points
// nowhere else.
#pragma once

#include <linux/prctl.h>

#include <csignal>
#include <cstdint>

namespace cr {

struct LoaderMove {
  uint64_t from, to, size;
  bool seal;  // With mseal(), once it is in place.
};

struct LoaderMoves {
  const LoaderMove* first;
  uint64_t count;
};

struct LoaderRseq {
  uint64_t area;
  uint32_t size, signature;
};

struct LoaderPlan {
  // Everything outside this window is the host's, and goes.
  uint64_t window_start, window_end;
  LoaderRseq host_rseq;
  LoaderMoves rescues;  // Into the window, before that.
  LoaderMoves moves;    // Into place, after it.
  prctl_mm_map bounds;
  bool drop_capabilities;
  uint64_t resume_entry;
  uint64_t handover;

  // Futex words.
  uint32_t threads_to_enter;
  uint32_t memory_is_missing;
  uint32_t first_thread_lingers;  // The job's first thread had exited; the kernel clears this.
  uint32_t* processes_loading;    // Shared by the tree.

  int log;
  uint32_t failure_size;
  char failure[160];
};

struct LoaderThread {
  LoaderPlan* plan;
  bool is_first;  // It does the work for the process.
  bool is_saved;  // Otherwise it only exits.
  uint64_t thread_pointer, second_pointer;
  uint64_t tid_address;
  uint64_t robust_list, robust_list_size;
  LoaderRseq rseq;
  char name[16];
  const siginfo_t* pending;
  uint64_t pending_count;
  uint64_t resume_argument;
};

}  // namespace cr
