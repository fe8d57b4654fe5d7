// The keeper's watch over processes of the job that lack the runtime, such as 32-bit and set-uid
// programs. The job cannot be saved while such a process runs, and a trigger can kill it. A job
// that has lost a process in that way is damaged: it must not be saved, run on or count as
// finished.
//
// The kernel does not say why a process has ended, so the keeper compares the time of its end with
// the time of the trigger. A "broadcast" is a trigger that has reached the keeper itself, and so
// was probably sent to every process of the job.
#pragma once

#include <optional>

#include "ckpt/job/settings.h"
#include "ckpt/sys/channel.h"

namespace cr {

struct Damage {
  int pid = 0;
  int signal = 0;
  String message;
};

class UnprotectedProcesses {
 public:
  // The supervisor's channel is for warnings. The job's processes descend from `ancestor`.
  UnprotectedProcesses(int ancestor, const Settings& settings, const Channel& supervisor);

  // A program that lacks the runtime is starting in this process, or posix_spawn() has started it
  // there.
  void note_announced(int pid);
  bool contains(int pid) const;

  // Any process of the job may be reported here once its parent has reaped it. `pid` is 0 if the id
  // is not known.
  void note_end(int pid, bool killed_by_trigger);
  // The job has sent a trigger signal to one of its own processes.
  void note_own_signal();
  // A trigger from outside has reached some part of the job.
  void note_trigger(int signal);
  // A trigger has reached the keeper, and so was probably sent to every process.
  void note_broadcast(int signal);
  // The keeper is passing a trigger on to this process.
  void note_forwarded(int pid, int signal);

  // A process that has the runtime has set a handler for this trigger without going through the
  // wrappers.
  void note_replaced_handler(int signal);
  // Whether something that happened at `time` may have been caused by the latest broadcast.
  bool coincides_with_broadcast(int64_t time) const;

  // Records that the keeper has judged every signal that reached it before `time`. The kernel lets
  // no exit be seen while it is signalling a process group. So if a process was known to have ended
  // by then, no later signal to the group can have been the cause.
  void note_no_signal_until(int64_t time);

  // Does the checks that are due, and returns the nanoseconds until the next.
  int64_t check();
  // Brings what is known of each process up to date now.
  void refresh_all();

  std::optional<Damage> find_damage() const;
  // A scheduler signals the processes one by one, so a death may come before the trigger that
  // explains it. True while that is still possible.
  bool is_damage_undecided() const;

 private:
  // How a process has ended. kNone means that it still runs, and kUnknown that its status could not
  // be read. Both kByJob and kByTriggerSignal mean that a trigger signal has killed it; with
  // kByJob, the job itself may have sent that signal. kOrdinary is any other end.
  enum class End : uint8_t { kNone, kUnknown, kOrdinary, kByJob, kByTriggerSignal };

  struct Entry {
    int pid = 0;
    // Whether the process is known to lack the runtime. False while it may be an ordinary program
    // whose runtime is still to be loaded.
    bool is_certain = false;
    int64_t first_seen = 0;
    int64_t last_seen = 0;        // When it was last known to be alive.
    int64_t actions_read_at = 0;  // When `survives` and `ignores` were last brought up to date.
    uint64_t start_ticks = 0;     // Its start time in /proc, which reveals a reuse of the pid.
    String name;                  // Empty until it has been seen without the runtime.
    SignalSet survives = kAllSignals;  // Signals that it catches or blocks, after which even a
                                       // status of 0 proves nothing.
    SignalSet ignores = 0;
    End end = End::kNone;
    int received = 0;  // A trigger that has probably reached it.
    int64_t received_at = 0;
  };

  struct Death {
    int pid;
    int64_t time;
  };

  struct Broadcast {
    int signal = 0;
    int64_t time = 0;
    Vector<int> reached;  // The processes without the runtime's handlers, zombies included.
  };

  void add(int pid);
  // Decides whether the latest broadcast may have affected the process, and if so sets
  // entry.received. `before` is the entry as it was before the broadcast.
  void judge_broadcast(Entry& entry, const Entry& before) const;
  bool is_eviction_fresh() const;
  void add_if_killed_by_broadcast(int pid);
  // Looks at every process of the job, to find the unprotected processes that nobody has announced.
  void search_tree();
  void check_pending_triggers(int pid, SignalSet pending, Vector<int>& holding) const;
  // Reads the process's state again. Returns false if the entry can be dropped.
  bool refresh(Entry& entry, bool look_for_runtime);
  void refresh_running(Entry& entry, Text name);
  void set_end(Entry& entry, bool killed_by_trigger) const;
  void warn_once(const Entry& entry);
  void warn_of_survivor(const Entry& entry) const;
  // Returns the trigger that has, or may have, ended the process early; otherwise 0.
  int damaging_signal(const Entry& entry) const;

  int ancestor_;
  SignalSet evict_on_;
  SignalSet triggers_;
  const Channel& supervisor_;
  Vector<Entry> entries_;
  Vector<String> warned_names_;
  // The processes that had a trigger blocked and pending at the last search.
  Vector<int> holding_triggers_;
  // The processes that lacked the runtime's handlers at the last search.
  Vector<int> without_handlers_;
  // The zombies that an eviction signal had killed, at the last search.
  Vector<int> killed_zombies_;
  int64_t zombies_listed_at_ = 0;
  std::optional<int64_t> eviction_at_;  // When an eviction signal last reached the keeper.
  std::optional<Death> last_killed_;    // The last process that a trigger signal killed, whether it
                                        // has an entry or not.
  Broadcast broadcast_;                 // The latest trigger that reached the keeper.
  int64_t no_signal_until_ = 0;
  // For each trigger, when a process last reported a handler that was set without going through the
  // wrappers.
  std::array<int64_t, kLastSignal + 1> handler_replaced_at_{};
  // The latest trigger that has reached any part of the job, and when it did.
  int trigger_ = 0;
  int64_t trigger_at_ = 0;
  std::optional<int64_t> own_signal_at_;
  int64_t next_refresh_ = 0;
  int64_t next_search_;
};

}  // namespace cr
