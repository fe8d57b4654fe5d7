// The finished plan that the loader carries out. The plan lies in the staging area beside the
// loader's code, and does not point into the restorer's own memory, which the loader unmaps.
#pragma once

#include <linux/prctl.h>

#include <csignal>
#include <cstdint>

namespace cr {

struct LoaderMove {
  uint64_t from, to, size;
  bool seal;  // Apply mseal() once the memory is in place.
};

struct LoaderMoves {
  const LoaderMove* first;
  uint64_t count;
};

struct LoaderRseq {
  uint64_t area;  // The address of a thread's struct rseq, or 0 if it has none.
  uint32_t size, signature;
};

struct LoaderPlan {
  // The staging area. Everything outside it belongs to the restorer and is unmapped.
  uint64_t area_start, area_end;
  LoaderRseq restorer_rseq;  // The restorer's own rseq area, which the loader unregisters.
  // The early moves take this kernel's vDSO out of the restorer's memory.
  LoaderMoves early_moves;  // Into the staging area, before the restorer is unmapped.
  LoaderMoves moves;        // To the job's addresses, afterwards.
  // For PR_SET_MM_MAP: the job's program break, the addresses of its code, data, stack, arguments
  // and environment, its auxiliary vector, and the file for /proc/PID/exe.
  prctl_mm_map bounds;
  // Set if the restorer has capabilities from a user namespace that the restart has created. The
  // job must not keep them.
  bool drop_capabilities;
  // Each thread finally calls `resume_entry`, in the image's runtime, with its resume_argument and
  // the address of the Handover.
  uint64_t resume_entry;
  uint64_t handover;

  // Futex words.
  uint32_t threads_to_enter;        // How many other threads have yet to enter the loader.
  uint32_t memory_is_missing;       // 1 until the first thread has put the memory in place.
  uint32_t first_thread_must_exit;  // 1 until a first thread that the job lacks has exited.
  uint32_t* processes_loading;      // Shared by the tree; null for a process that resumes in place.
  int keeper;                       // The loader gives up its wait for the tree if this has died.

  // If a system call that the loader needs fails, it writes the message in `failure` to the
  // descriptor `log`, and exits. The message is `failure_size` bytes long.
  int log;
  uint32_t failure_size;
  char failure[160];
};

struct LoaderThread {
  LoaderPlan* plan;
  bool is_first;  // The first thread replaces the memory for the whole process.
  bool is_saved;  // False if the job's first thread had exited; this one then exits too.
  uint64_t thread_pointer, second_pointer;  // On x86-64, the FS base and the GS base.
  uint64_t tid_address;                     // For set_tid_address().
  uint64_t robust_list, robust_list_size;
  LoaderRseq rseq;
  char name[16];
  const siginfo_t* pending;  // The signals that were pending for this thread alone.
  uint64_t pending_count;
  uint64_t resume_argument;  // Passed to LoaderPlan::resume_entry.
};

}  // namespace cr
