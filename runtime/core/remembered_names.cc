#include "runtime/core/remembered_names.h"

#include "runtime/core/job.h"
#include "runtime/core/job_log.h"

namespace cr {
namespace {

CR_CLEARED_IN_CHILD std::atomic<int> given_pid = 0;
CR_CLEARED_IN_CHILD std::atomic<uint64_t> pids_kept = 0;
std::atomic<uint64_t> terminal_names_kept = 0;
std::atomic<uint32_t> serial_of_terminal_names = 0;

void count_down(std::atomic<uint64_t>& count) {
  for (uint64_t seen = count; seen != 0 && !count.compare_exchange_weak(seen, seen - 1);) {
  }
}

}  // namespace

void note_own_pid_given(int pid) {
  if (given_pid.load(std::memory_order_relaxed) != pid && given_pid.exchange(pid) != pid &&
      pids_kept.exchange(0) != 0 && resume_serial != 0 && !job.accepts_new_ids)
    warn_from_wrapper(SupervisorQuery::Kind::kSeesNewPid);
  pids_kept++;
}

void note_pid_handed_back(int pid) {
  if (pid == given_pid) count_down(pids_kept);
}

void note_terminal_name_given() {
  knows_terminal_names = true;
  serial_of_terminal_names = resume_serial.load();
  terminal_names_kept++;
}

bool may_remember_terminal_name() { return terminal_names_kept != 0; }

void note_path_opened(Text path) {
  if (!path.starts_with("/dev/pts/") || path.ends_with("ptmx")) return;
  if (serial_of_terminal_names == resume_serial) {
    count_down(terminal_names_kept);
  } else {
    warn_from_wrapper(SupervisorQuery::Kind::kOpensOldTerminalName);
  }
}

}  // namespace cr
