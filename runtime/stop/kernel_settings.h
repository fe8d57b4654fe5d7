// Small kernel settings that only a thread itself can read or set. The image's record does not list
// them: they stay on the stopped thread's stack, and the thread sets them again when it resumes.
#pragma once

#include <cstdint>

namespace cr {

struct ThreadSettings {
  int parent_death_signal = 0;
  int io_priority = 0;
  uint64_t timer_slack = 0;
  int time_stamp_mode = 0;       // Of PR_SET_TSC.
  int machine_check_policy = 0;  // Of PR_MCE_KILL.
  int secure_bits = 0;
  int speculation[3] = {};  // For each of the kernel's PR_SPEC_ features.
  bool no_new_privileges = false;
};

ThreadSettings capture_thread_settings();
// `is_leader` says that the thread belongs to the job's leader, whose parent-death signal is not
// restored.
void restore_thread_settings(const ThreadSettings& settings, bool is_leader);

struct ProcessSettings {
  bool uses_tiles = false;  // Has permission to use AMX.
  // Unless the process registers again, membarrier() fails, and a JVM or an RCU library aborts.
  int barrier_registrations = 0;
  int future_locking = 0;      // MCL_FUTURE, perhaps with MCL_ONFAULT.
  int write_execute_ban = 0;   // Of PR_SET_MDWE.
  bool merges_memory = false;  // By PR_SET_MEMORY_MERGE.
  long allowed_tracer = 0;     // Of PR_SET_PTRACER.
};

ProcessSettings capture_process_settings();
void restore_process_settings(const ProcessSettings& settings);

}  // namespace cr
