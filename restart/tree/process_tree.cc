#include "restart/tree/process_tree.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>

#include "ckpt/proc/stop.h"
#include "ckpt/state/tty/terminal.h"
#include "restart/tree/fork_plan.h"
#include "restart/tree/namespaces.h"

namespace cr {
namespace {

Status reap(int child) {
  return check(sys_retry(SYS_wait4, child, nullptr, 0, nullptr), "lost a process");
}

[[noreturn]] void end_with_status(int wait_status) {
  if (WIFSIGNALED(wait_status)) {
    const int signal = WTERMSIG(wait_status);
    sys(SYS_prctl, PR_SET_DUMPABLE, 0);  // The original process has already dumped core.
    set_action(signal, {});
    sys(SYS_kill, own_pid(), signal);
    change_signal_mask(SIG_SETMASK, ~signal_bit(signal));
  }
  exit_process(WEXITSTATUS(wait_status));
}

// Carries out the fork plan. Like fork(), the methods return in several processes, and own_index_
// tells which entry of the plan the calling process is.
class TreeBuilder {
 public:
  TreeBuilder(const Snapshot& snapshot, std::span<const PlannedFork> plan, RestoreBarrier& barrier,
              InheritedMemory& memory)
      : snapshot_(snapshot),
        processes_(snapshot.processes),
        barrier_(barrier),
        memory_(memory),
        plan_(plan),
        highest_id_(highest_id(snapshot)) {
    for (size_t i = 0; i < plan.size(); i++) children_.emplace_back(plan[i].forked_by, i);
    for (size_t i = 0; i < processes_.size(); i++) {
      groups_.emplace_back(processes_[i].group, i);
      pids_.push_back(processes_[i].pid);
      if (processes_[i].zombie) zombies_.push_back(&processes_[i]);
    }
    // Siblings are forked in the order of their ids, which is normally the order in which the job
    // forked them. Neighbours in that order are the most likely to have pages in common.
    std::ranges::sort(children_, {}, [&](const Child& child) {
      return std::pair(child.first, plan[child.second].id);
    });
    std::ranges::sort(groups_);
    std::ranges::sort(pids_);
  }

  Result<const Process*> build() {
    Status status = fork_descendants();
    if (own_index_ == kKeeper) {
      CR_TRY(status);
      memory_.unmap_regions();
      barrier_.arrive(RestoreBarrier::Stage::kTreeForked);
      return nullptr;
    }
    if (status.ok() && !children_of(own_index_).empty())
      barrier_.give_turn(plan_[own_index_].forked_by);
    if (status.ok() && self_ != nullptr) memory_.unmap_regions_unused_by(*self_);
    if (status.ok() && self_ == nullptr) barrier_.await(RestoreBarrier::Stage::kTreeForked);
    if (status.ok()) status = hand_over_orphans();
    if (status.ok() && self_ == nullptr) exit_process(0);
    if (status.ok()) status = join_group();
    if (!status.ok()) barrier_.fail(status.error());
    recreate_zombies();
    return self_;
  }

 private:
  using Role = PlannedFork::Role;

  using Child = std::pair<size_t, size_t>;  // The indexes of a parent and of its child.

  std::span<const Child> children_of(size_t index) const {
    return {std::ranges::lower_bound(children_, index, {}, &Child::first),
            std::ranges::upper_bound(children_, index, {}, &Child::first)};
  }

  // Null if no process is in the group.
  const Process* first_in(int group) const {
    const auto found = std::ranges::lower_bound(groups_, std::pair(group, size_t{0}));
    return found != groups_.end() && found->first == group ? &processes_[found->second] : nullptr;
  }

  // Only one process forks at a time. It uses threads to load memory, and those threads could
  // otherwise get an id that another process is about to give to a child.
  Status await_subtree_of(size_t child) const {
    if (children_of(child).empty()) return {};
    if (own_index_ == kKeeper) return barrier_.await_turn_as_keeper();
    barrier_.await_turn(own_index_);
    return {};
  }

  // Forks a child with the given id, and returns true in the child.
  Result<bool> fork_as(int id, int exit_signal = SIGCHLD) {
    const long child = fork_with_id(id, CLONE_FILES | exit_signal, barrier_.id_lock());
    CR_TRY(check(child, "cannot make process ", id, " again (see ulimit -u)"));
    return child == 0;
  }

  // Forks the children that the plan assigns to this process, either those from before its setsid()
  // or the rest. Returns true, at once, in each new child.
  Result<bool> fork_children(bool before_session) {
    for (const auto& [parent, i] : children_of(own_index_)) {
      if (plan_[i].precedes_session != before_session) continue;
      continue_ids_after(highest_id_);
      CR_TRY(memory_.load_for_child(i));
      const Process* process = plan_[i].role == Role::kProcess ? &processes_[i] : nullptr;
      CR_ASSIGN(const bool in_child,
                fork_as(plan_[i].id, process != nullptr ? process->exit_signal : SIGCHLD));
      if (!in_child) {
        CR_TRY(await_subtree_of(i));
        continue;
      }
      own_index_ = i;
      self_ = process;
      return true;
    }
    return false;
  }

  Status fork_descendants() {
    for (bool is_new = true; is_new;) {
      CR_ASSIGN(is_new, fork_children(true));
      if (is_new) continue;
      if (own_index_ != kKeeper && plan_[own_index_].leads_session) {
        CR_TRY(check(sys(SYS_setsid), "cannot make session ", own_pid(), " again"));
        if (self_ != nullptr) take_controlling_terminal(snapshot_, *self_);
      }
      CR_ASSIGN(is_new, fork_children(false));
    }
    return {};
  }

  // The kernel gives an orphan to its nearest subreaper, or else to the keeper. So the orphan
  // helpers exit one at a time, each while the intended parent of its children is the only
  // subreaper.
  Status hand_over_orphans() {
    uint32_t next_step = 0;
    const auto set_subreaper = [&](const PlannedFork& helper, bool on) {
      if (helper.adopter == kKeeper) return;
      const uint32_t step = next_step++;
      if (helper.adopter != own_index_) return;
      barrier_.await_step(step);
      sys(SYS_prctl, PR_SET_CHILD_SUBREAPER, on);
      barrier_.finish_step();
    };
    for (size_t i = processes_.size(); i < plan_.size(); i++) {
      const PlannedFork& helper = plan_[i];
      if (helper.role != Role::kOrphanHelper) continue;
      set_subreaper(helper, true);
      const uint32_t exit_step = next_step++;
      if (i == own_index_) {
        barrier_.await_step(exit_step);
        return {};
      }
      if (helper.forked_by == own_index_) {
        CR_TRY(reap(helper.id));
        barrier_.finish_step();
      }
      set_subreaper(helper, false);
    }
    for (const auto& [parent, child] : children_of(own_index_)) {
      if (plan_[child].role == Role::kSessionFounder) CR_TRY(reap(plan_[child].id));
    }
    return {};
  }

  // Recreates a process group whose leader has exited. A temporary child with the leader's id
  // founds the group, and the caller joins it before reaping that child.
  Status refound_group(int group) {
    CR_ASSIGN(const bool in_founder, fork_as(group));
    if (in_founder) {
      sys(SYS_setpgid, 0, 0);
      exit_process(0);
    }
    siginfo_t ended{};
    sys_retry(SYS_waitid, P_PID, group, &ended, WEXITED | WNOWAIT, nullptr);
    sys(SYS_setpgid, 0, group);
    return reap(group);
  }

  // Puts the calling process into its saved process group. A group exists only while it has a
  // process, so a process that created a group and then moved to another group leaves the first one
  // last.
  Status join_group() {
    const Process& self = *self_;
    const bool is_group_creator = self.session != self.pid && first_in(self.pid) != nullptr;
    if (is_group_creator) sys(SYS_setpgid, 0, 0);
    if (self.group != 0 && self.group != self.session &&
        !std::ranges::binary_search(pids_, self.group) && first_in(self.group) == &self) {
      barrier_.await(RestoreBarrier::Stage::kTreeForked);
      CR_TRY(refound_group(self.group));
    }
    barrier_.arrive(RestoreBarrier::Stage::kGroupsFounded);
    barrier_.await(RestoreBarrier::Stage::kGroupsFounded);
    const auto move_to_group = [&] {
      if (self.group != 0 && sys(SYS_getpgid, 0) != self.group) sys(SYS_setpgid, 0, self.group);
    };
    if (!is_group_creator) move_to_group();
    barrier_.arrive(RestoreBarrier::Stage::kMembersInGroups);
    barrier_.await(RestoreBarrier::Stage::kMembersInGroups);
    if (is_group_creator) move_to_group();
    if (!self.zombie && (sys(SYS_getpgid, 0) != self.group || sys(SYS_getsid, 0) != self.session)) {
      log_warning("process ", self.pid, " (", quote(self.name),
                  ") could not rejoin its session or group, "
                  "so signals to that group will miss it");
    }
    barrier_.arrive(RestoreBarrier::Stage::kCreatorsInGroups);
    barrier_.await(RestoreBarrier::Stage::kCreatorsInGroups);
    return {};
  }

  // Ends the calling process if it was saved as a zombie. Otherwise waits until its zombie children
  // have exited, without reaping them.
  void recreate_zombies() const {
    if (self_->zombie) end_with_status(self_->wait_status);
    SignalSet exit_signals = signal_bit(SIGCHLD);
    for (const Process* child : zombies_) {
      siginfo_t ended{};
      if (child->parent != self_->pid) continue;
      sys_retry(SYS_waitid, P_PID, child->pid, &ended, WEXITED | WNOWAIT | __WALL, nullptr);
      if (child->exit_signal != 0) exit_signals |= signal_bit(child->exit_signal);
    }
    // Discard the exit signals of the recreated zombies. The job has either received each already,
    // or has it among its saved pending signals.
    const timespec at_once{};
    while (sys(SYS_rt_sigtimedwait, &exit_signals, nullptr, &at_once, sizeof exit_signals) > 0) {
    }
  }

  const Snapshot& snapshot_;
  const Vector<Process>& processes_;
  RestoreBarrier& barrier_;
  InheritedMemory& memory_;
  std::span<const PlannedFork> plan_;
  // The threads that load memory get ids above this. They must not use the job's ids even briefly,
  // since an id is freed only some time after its thread ends.
  int highest_id_;
  // These lists spare each process a search through all the others. The first three are sorted.
  Vector<Child> children_;
  Vector<std::pair<int, size_t>> groups_;
  Vector<int> pids_;
  Vector<const Process*> zombies_;
  size_t own_index_ = kKeeper;
  const Process* self_ = nullptr;  // Null in the keeper, in founders and in orphan helpers.
};

}  // namespace

Result<const Process*> fork_process_tree(const Snapshot& snapshot,
                                         std::span<const PlannedFork> plan, RestoreBarrier& barrier,
                                         InheritedMemory& memory) {
  set_action(SIGCHLD, {});  // If SIGCHLD were ignored, the kernel would reap zombies.
  return TreeBuilder(snapshot, plan, barrier, memory).build();
}

void reap_session_founders(std::span<const PlannedFork> plan) {
  for (const PlannedFork& child : plan) {
    if (child.role == PlannedFork::Role::kSessionFounder && child.forked_by == kKeeper)
      ignore(reap(child.id));
  }
}

void stop_saved_as_stopped(const Snapshot& snapshot) {
  for (const Process& process : snapshot.processes) {
    if (!process.stopped) continue;
    stop_and_wait(process.pid);
    log_info("process ", process.pid, " (", quote(process.name),
             ") is stopped, as it was when saved");
  }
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
