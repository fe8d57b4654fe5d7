#include "restart/family.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>

#include "ckpt/state/objects/terminal.h"
#include "restart/namespaces.h"

namespace cr {
namespace {

constexpr unsigned long kForkFlags = CLONE_FILES | SIGCHLD;

[[noreturn]] void end_with_status(int wait_status) {
  if (WIFSIGNALED(wait_status)) {
    const int signal = WTERMSIG(wait_status);
    sys(SYS_prctl, PR_SET_DUMPABLE, 0);  // It has left its core file already.
    set_action(signal, {});
    sys(SYS_kill, own_pid(), signal);
    change_signal_mask(SIG_SETMASK, ~signal_bit(signal));
  }
  exit_process(WEXITSTATUS(wait_status));
}

// A session is only ever inherited, so the order of forks matters. Each step below returns in
// several processes, and self_ says which one it is.
class Family {
 public:
  Family(const Snapshot& snapshot, Crew& crew)
      : snapshot_(snapshot), processes_(snapshot.processes), crew_(crew) {
    for (const Process& process : processes_) {
      used_ids_.insert(used_ids_.end(), {process.pid, process.group, process.session});
      for (const Thread& thread : process.threads) used_ids_.push_back(thread.tid);
    }
    std::sort(used_ids_.begin(), used_ids_.end());
  }

  Result<const Process*> grow() {
    Status forked = fork_keepers_children();
    while (forked.ok() && self_ != finished_) {
      finished_ = self_;
      forked = fork_children();
    }
    if (forked.ok() && self_ != nullptr) forked = join_group();
    if (!forked.ok() && own_pid() != 1) crew_.fail(forked.error());
    CR_TRY(forked);
    if (self_ != nullptr) settle();
    return self_;
  }

 private:
  const Process* find(int pid) const {
    const auto found = std::find_if(processes_.begin(), processes_.end(),
                                    [&](const Process& process) { return process.pid == pid; });
    return found == processes_.end() ? nullptr : &*found;
  }

  // True in the child.
  Result<bool> fork_as(int id) {
    const long child = fork_with_id(id, kForkFlags, crew_.id_lock());
    CR_TRY(check(child, "cannot make process ", id, " again (see ulimit -u)"));
    return child == 0;
  }

  // Stops early in a child, which then has self_ set.
  Status fork_each(FunctionRef<bool(const Process&)> wanted) {
    for (const Process& process : processes_) {
      if (!wanted(process)) continue;
      CR_ASSIGN(const bool in_child, fork_as(process.pid));
      if (!in_child) continue;
      self_ = &process;
      break;
    }
    return {};
  }

  static bool is_orphan_in(const Process& process, int session) {
    return process.parent == 0 && process.session == session && process.pid != session;
  }

  // A short-lived process with the id `stand_in` forks the orphans of a session, and so leaves them
  // to the keeper. If its id is the session's, it stands in for a leader that has gone.
  Status fork_orphans(int session, int stand_in) {
    const Process* const before = self_;
    CR_ASSIGN(const bool in_stand_in, fork_as(stand_in));
    if (!in_stand_in)
      return check(sys_retry(SYS_wait4, stand_in, nullptr, 0, nullptr), "lost a process");
    if (stand_in == session) sys(SYS_setsid);
    CR_TRY(fork_each([&](const Process& process) { return is_orphan_in(process, session); }));
    if (self_ == before) exit_process(0);
    return {};
  }

  Status fork_keepers_children() {
    Vector<int> abandoned_sessions;
    for (const Process& process : processes_) {
      if (process.parent == 0 && process.session != 0 && find(process.session) == nullptr &&
          std::find(abandoned_sessions.begin(), abandoned_sessions.end(), process.session) ==
              abandoned_sessions.end()) {
        abandoned_sessions.push_back(process.session);
      }
    }
    for (int session : abandoned_sessions) {
      CR_TRY(fork_orphans(session, session));
      if (self_ != nullptr) return {};
    }
    return fork_each([](const Process& process) {
      return process.parent == 0 && (process.session == 0 || process.session == process.pid);
    });
  }

  // An id that nothing in the job has, and that no other process here will pick.
  int spare_id() const {
    int id = 1;
    for (auto skipped = self_ - processes_.data(); skipped >= 0;) {
      if (!std::binary_search(used_ids_.begin(), used_ids_.end(), ++id)) skipped--;
    }
    return id;
  }

  Status fork_children() {
    const Process& self = *self_;
    const auto is_child = [&](const Process& process) { return process.parent == self.pid; };
    if (self.session != self.pid) return fork_each(is_child);

    // Children that it forked before it made its session stay in the old one.
    CR_TRY(fork_each([&](const Process& p) { return is_child(p) && p.session != self.pid; }));
    if (self_ != &self) return {};
    CR_TRY(check(sys(SYS_setsid), "cannot make session ", self.pid, " again"));
    take_controlling_terminal(snapshot_, self);
    CR_TRY(fork_each([&](const Process& p) { return is_child(p) && p.session == self.pid; }));
    const bool has_orphans =
        std::any_of(processes_.begin(), processes_.end(),
                    [&](const Process& p) { return is_orphan_in(p, self.pid); });
    return self_ == &self && has_orphans ? fork_orphans(self.pid, spare_id()) : Status();
  }

  // A group outlives its leader, so a stand-in founds it and the first member keeps it alive.
  Status refound_group(int group) {
    CR_ASSIGN(const bool in_stand_in, fork_as(group));
    if (in_stand_in) {
      sys(SYS_setpgid, 0, 0);
      exit_process(0);
    }
    siginfo_t ended{};
    sys_retry(SYS_waitid, P_PID, group, &ended, WEXITED | WNOWAIT, nullptr);
    sys(SYS_setpgid, 0, group);
    return check(sys_retry(SYS_wait4, group, nullptr, 0, nullptr), "lost a process");
  }

  Status join_group() {
    const Process& self = *self_;
    const auto first_in = [&](int group) {
      return std::find_if(processes_.begin(), processes_.end(),
                          [&](const Process& process) { return process.group == group; });
    };
    const bool is_founder = self.session != self.pid && first_in(self.pid) != processes_.end();
    if (is_founder) sys(SYS_setpgid, 0, 0);
    if (self.group != 0 && self.group != self.session && find(self.group) == nullptr &&
        &*first_in(self.group) == &self) {
      CR_TRY(refound_group(self.group));
    }
    crew_.arrive(Crew::Stage::kBorn);
    crew_.await(Crew::Stage::kBorn);
    const auto move_to_group = [&] {
      if (self.group != 0 && sys(SYS_getpgid, 0) != self.group) sys(SYS_setpgid, 0, self.group);
    };
    if (!is_founder) move_to_group();
    crew_.arrive(Crew::Stage::kJoined);
    crew_.await(Crew::Stage::kJoined);
    if (is_founder) move_to_group();
    if (!self.zombie && (sys(SYS_getpgid, 0) != self.group || sys(SYS_getsid, 0) != self.session)) {
      log_warning("process ", self.pid, " (", quote(self.name),
                  ") could not rejoin its session or group, "
                  "so signals to that group will miss it");
    }
    crew_.arrive(Crew::Stage::kGrouped);
    crew_.await(Crew::Stage::kGrouped);
    return {};
  }

  void settle() const {
    if (self_->zombie) end_with_status(self_->wait_status);
    for (const Process& child : processes_) {
      siginfo_t ended{};
      if (child.parent != self_->pid || !child.zombie) continue;
      sys_retry(SYS_waitid, P_PID, child.pid, &ended, WEXITED | WNOWAIT, nullptr);
    }
    // The job has had these SIGCHLDs already; one that it had not is among its pending signals.
    const SignalSet child_signal = signal_bit(SIGCHLD);
    const timespec at_once{};
    sys(SYS_rt_sigtimedwait, &child_signal, nullptr, &at_once, sizeof child_signal);
  }

  const Snapshot& snapshot_;
  const Vector<Process>& processes_;
  Crew& crew_;
  Vector<int> used_ids_;
  const Process* self_ = nullptr;      // Null in the keeper.
  const Process* finished_ = nullptr;  // The last whose children this process has seen to.
};

}  // namespace

Result<const Process*> fork_family(const Snapshot& snapshot, Crew& crew) {
  set_action(SIGCHLD, {});  // If it were ignored, zombies would vanish.
  return Family(snapshot, crew).grow();
}

void restore_leadership(const Process& process) {
  if (process.session == process.pid) {
    sys(SYS_setsid);
  } else if (process.group == process.pid) {
    sys(SYS_setpgid, 0, 0);
  }
}

int highest_id(const Snapshot& snapshot) {
  int highest = 0;
  for (const Process& process : snapshot.processes) {
    highest = std::max({highest, process.pid, process.group, process.session});
    for (const Thread& thread : process.threads) highest = std::max(highest, thread.tid);
  }
  return highest;
}

}  // namespace cr
