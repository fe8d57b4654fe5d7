#include "restart/tree/process_tree.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>

#include "ckpt/proc/stop.h"
#include "ckpt/state/tty/terminal.h"
#include "restart/tree/fork_plan.h"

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
              InheritedMemory& memory, OldIds& ids, ParkedThreads& threads,
              const FileChannel& files)
      : snapshot_(snapshot),
        processes_(snapshot.processes),
        barrier_(barrier),
        memory_(memory),
        ids_(ids),
        threads_(threads),
        files_(files),
        plan_(plan),
        creations_(list_creations(processes_, plan)) {
    for (const Process& process : processes_) {
      groups_.push_back(process.group);
      if (process.zombie) zombies_.push_back(&process);
    }
    std::ranges::sort(groups_);
  }

  Result<const Process*> build() {
    CR_TRY(ids_.sort(creations_, plan_));
    for (const Creation& creation : creations_) by_creator_.push_back(&creation);
    std::ranges::sort(by_creator_, {}, [](const Creation* c) { return std::pair(c->creator, c); });
    CR_TRY(direct_creations());
    if (own_index_ == kKeeper) {
      memory_.unmap_regions();
      barrier_.arrive(RestoreBarrier::Stage::kTreeForked);
      return nullptr;
    }
    Status status = do_own_creations();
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

  using Kind = Creation::Kind;

  std::span<const Creation* const> own_creations() const {
    return {std::ranges::lower_bound(by_creator_, own_index_, {}, &Creation::creator),
            std::ranges::upper_bound(by_creator_, own_index_, {}, &Creation::creator)};
  }

  // The founder stays as a zombie, which keeps the group alive until join_group() has joined it.
  Status refound_group(int group) {
    CR_ASSIGN(const bool in_founder, ids_.fork_as(group, SIGCHLD));
    if (in_founder) {
      sys(SYS_setpgid, 0, 0);
      exit_process(0);
    }
    siginfo_t ended{};
    sys_retry(SYS_waitid, P_PID, group, &ended, WEXITED | WNOWAIT, nullptr);
    return {};
  }

  // A new process of the plan returns from here too, with its own index.
  Status create(const Creation& creation) {
    if (creation.kind == Kind::kThread) return ids_.start_thread_as(creation.id, threads_);
    if (creation.kind == Kind::kGroupFounder) return refound_group(creation.id);
    const size_t child = creation.child;
    CR_TRY(ids_.run_without_using_ids([&] { return memory_.load_for_child(child); }));
    const Process* process = plan_[child].role == Role::kProcess ? &processes_[child] : nullptr;
    CR_ASSIGN(const bool in_child,
              ids_.fork_as(creation.id, process != nullptr ? process->exit_signal : SIGCHLD));
    if (!in_child) return {};
    own_index_ = child;
    self_ = process;
    threads_ = {};
    return {};
  }

  // The keeper gives one turn for each creation. A child of its own returns from here at once.
  Status direct_creations() {
    for (const Creation& creation : creations_) {
      CR_TRY(receive_terminals(files_));  // The channel must not fill up.
      ids_.announce(creation);
      if (creation.creator == kKeeper) {
        CR_TRY(create(creation));
        if (own_index_ != kKeeper) return {};
      } else {
        barrier_.give_turn(creation.creator);
        CR_TRY(barrier_.await_turn_as_keeper());
      }
      if (creation.kind == Kind::kPlannedFork) barrier_.note_forked(creation.child);
    }
    return ids_.finish();
  }

  Status found_own_session() const {
    if (!plan_[own_index_].leads_session) return {};
    CR_TRY(check(sys(SYS_setsid), "cannot make session ", own_pid(), " again"));
    const Fd master = self_ != nullptr ? take_controlling_terminal(snapshot_, *self_) : Fd();
    const int number = master.get();
    return number >= 0 ? files_.second.send(0, {}, {&number, 1}) : Status();
  }

  // Returns early in each new child.
  Status take_turns() {
    const size_t index = own_index_;
    const auto precedes_session = [&](const Creation* creation) {
      return creation->kind == Kind::kPlannedFork && plan_[creation->child].precedes_session;
    };
    if (self_ != nullptr) CR_TRY(threads_.reserve(*self_));
    auto left_before_session = std::ranges::count_if(own_creations(), precedes_session);
    if (left_before_session == 0) CR_TRY(found_own_session());
    for (const Creation* creation : own_creations()) {
      barrier_.await_turn(index);
      CR_TRY(create(*creation));
      if (own_index_ != index) return {};
      if (precedes_session(creation) && --left_before_session == 0) CR_TRY(found_own_session());
      barrier_.give_turn(kKeeper);
    }
    return {};
  }

  Status do_own_creations() {
    for (size_t index = kKeeper; std::exchange(index, own_index_) != own_index_;)
      CR_TRY(take_turns());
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
    for (const Creation* creation : own_creations()) {
      if (creation->kind == Kind::kPlannedFork &&
          plan_[creation->child].role == Role::kSessionFounder)
        CR_TRY(reap(creation->id));
    }
    return {};
  }

  // Puts the calling process into its saved process group. A group exists only while it has a
  // process, so a process that created a group and then moved to another group leaves the first one
  // last.
  Status join_group() {
    const Process& self = *self_;
    const bool is_group_creator =
        self.session != self.pid && std::ranges::binary_search(groups_, self.pid);
    if (is_group_creator) sys(SYS_setpgid, 0, 0);
    barrier_.arrive(RestoreBarrier::Stage::kGroupsFounded);
    barrier_.await(RestoreBarrier::Stage::kGroupsFounded);
    const auto move_to_group = [&] {
      if (self.group != 0 && sys(SYS_getpgid, 0) != self.group) sys(SYS_setpgid, 0, self.group);
    };
    if (!is_group_creator) move_to_group();
    barrier_.arrive(RestoreBarrier::Stage::kMembersInGroups);
    barrier_.await(RestoreBarrier::Stage::kMembersInGroups);
    if (is_group_creator) move_to_group();
    if (!self.zombie &&
        (sys(SYS_getpgid, 0) != (self.group != 0 ? self.group : keepers_group_) ||
         sys(SYS_getsid, 0) != (self.session != 0 ? self.session : keepers_session_))) {
      log_warning("process ", self.pid, " (", quote(self.name),
                  ") could not rejoin its session or group, "
                  "so signals to that group will miss it");
    }
    barrier_.arrive(RestoreBarrier::Stage::kCreatorsInGroups);
    barrier_.await(RestoreBarrier::Stage::kCreatorsInGroups);
    for (const Creation* creation : own_creations()) {
      if (creation->kind == Kind::kGroupFounder) CR_TRY(reap(creation->id));
    }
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
  OldIds& ids_;
  ParkedThreads& threads_;
  const FileChannel& files_;
  std::span<const PlannedFork> plan_;
  Vector<Creation> creations_;
  // These lists spare each process a search through all the others. The first two are sorted.
  Vector<const Creation*> by_creator_;
  Vector<int> groups_;
  Vector<const Process*> zombies_;
  // What the group 0 and the session 0 of a saved process stand for.
  long keepers_group_ = sys(SYS_getpgid, 0);
  long keepers_session_ = sys(SYS_getsid, 0);
  size_t own_index_ = kKeeper;
  const Process* self_ = nullptr;  // Null in the keeper, in founders and in orphan helpers.
};

}  // namespace

Result<const Process*> fork_process_tree(const Snapshot& snapshot,
                                         std::span<const PlannedFork> plan, RestoreBarrier& barrier,
                                         InheritedMemory& memory, OldIds& ids,
                                         ParkedThreads& threads, const FileChannel& files) {
  set_action(SIGCHLD, {});  // If SIGCHLD were ignored, the kernel would reap zombies.
  return TreeBuilder(snapshot, plan, barrier, memory, ids, threads, files).build();
}

Status receive_terminals(const FileChannel& files) {
  while (wait_readable(files.first.fd(), 0)) {
    CR_ASSIGN(Message message, files.first.receive());
    for (Fd& master : message.descriptors) master.release();
  }
  return {};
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

}  // namespace cr
