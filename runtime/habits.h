// Small kernel settings that only a thread itself can read or set, and that no restart needs to
// know of. They wait on the stopped thread's stack.
#pragma once

#include <cstdint>

namespace cr {

struct ThreadHabits {
  int parent_death_signal = 0;
  int scheduling_policy = 0;
  int io_priority = 0;
  uint64_t timer_slack = 0;
};

ThreadHabits note_thread_habits();
void restore_thread_habits(const ThreadHabits& habits, bool is_leader);

struct ProcessHabits {
  bool uses_tiles = false;
  int barrier_registrations =
      0;  // Without them membarrier() fails, and a JVM or an RCU library aborts.
};

ProcessHabits note_process_habits();
void restore_process_habits(const ProcessHabits& habits);

}  // namespace cr
