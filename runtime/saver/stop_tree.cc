#include "runtime/saver/stop_tree.h"

#include <linux/kcmp.h>

#include <algorithm>

#include "ckpt/proc/stop.h"
#include "ckpt/protocol/recognition.h"
#include "ckpt/protocol/request.h"
#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/sys/clock.h"
#include "runtime/core/job.h"
#include "runtime/saver/isolation_check.h"
#include "runtime/stop/threads.h"

namespace cr {
namespace {

constexpr int64_t kRecheckInterval = kMillisecond;
// What a stopped process takes: its signal frame, its stack and arena, and their page tables.
constexpr uint64_t kMemoryToStop = 48 * kKiB;
constexpr int64_t kStopCheckInterval = 50 * kMillisecond;

// The /proc directory of a living thread of the process. The first thread may have exited.
String living_thread(int pid, const ProcessStat& stat) {
  const Vector<int> threads =
      stat.state == 'Z' ? list_numbered(cat("/proc/", pid, "/task")).value_or({}) : Vector<int>();
  const auto other =
      std::find_if(threads.begin(), threads.end(), [&](int tid) { return tid != pid; });
  return cat("/proc/", pid, "/task/", other == threads.end() ? pid : *other);
}

// Like read_stat(), but the state is 't' only if a debugger holds the process.
Result<ProcessStat> read_untraced_stat(int pid) {
  CR_ASSIGN(ProcessStat stat, read_stat(pid));
  if (stat.state != 't') return stat;
  const auto state = static_cast<TracedState>(
      ask_keeper(job.membership.supervisor, SupervisorQuery::Kind::kTracedState, pid).value_or(0));
  if (state != TracedState::kNotTraced) stat.state = state == TracedState::kStopped ? 'T' : 'R';
  return stat;
}

// Whether a process can be sent the request to join.
enum class Readiness : uint8_t {
  kAsk,
  kAsked,         // A request is pending already.
  kLacksRuntime,  // The request would kill it.
  kSharesMemory,  // It runs on its parent's memory, as after vfork().
};

// The control signal would kill a process that does not have the runtime.
Readiness readiness_of(int pid, const ProcessStat& stat) {
  if (sys(SYS_kcmp, pid, stat.parent, KCMP_VM, 0, 0) == 0 && stat.state != 'Z')
    return Readiness::kSharesMemory;
  const String folder = living_thread(pid, stat);
  const String status = read_file(cat(folder, "/status")).value_or({});
  const auto has_control = [&](Text field) {
    return has_signal(parse_unsigned(find_field(status, field).value_or(""), 16).value_or(0),
                      kControlSignal);
  };
  if (has_control("ShdPnd")) return Readiness::kAsked;
  // The maps of a process that is not dumpable cannot be read. Then a handler for the control
  // signal shows that it is safe to send.
  const bool safe =
      file_contains(cat(folder, "/maps"), kMarkerPath).value_or(has_control("SigCgt"));
  return safe ? Readiness::kAsk : Readiness::kLacksRuntime;
}

// A process with the runtime answers sooner or later, if only to say that its threads will not
// stop. So does a program that is still being loaded, which shows in its tiny CPU time.
bool is_about_to_stop(int pid) {
  constexpr uint64_t kTicksOfAStart = 5;
  const Result<ProcessStat> stat = read_untraced_stat(pid);
  if (!stat.ok() || stat->has_ended()) return true;
  if (stat->state == 'T' || stat->state == 't') return false;
  const Readiness readiness = readiness_of(pid, *stat);
  return readiness == Readiness::kAsk || (stat->state != 'S' && stat->cpu_ticks < kTicksOfAStart) ||
         (readiness == Readiness::kAsked && stat->state == 'R');
}

Error explain_failure_to_stop(int pid) {
  const ProcessStat stat = read_untraced_stat(pid).value_or({});
  const Readiness readiness = readiness_of(pid, stat);
  Text reason = "it does not answer, and may be stuck in the kernel or block signal 33";
  if (stat.state == 'T') reason = "it is stopped; let it continue";
  if (stat.state == 't') reason = "a debugger holds it; detach the debugger";
  if (readiness == Readiness::kSharesMemory) reason = "it shares its parent's memory";
  if (readiness == Readiness::kLacksRuntime) {
    reason =
        "it does not have ckpt's runtime. It is a 32-bit or set-uid program, or a static one that "
        "ckpt could not trace, or the job was not started with ckpt run. The job can be saved once "
        "that process has ended";
  }
  return transient_failure("cannot save the child process ", pid, " (", quote(stat.name),
                           "): ", reason);
}

// Each thread gets a request before the SIGCONT, and takes it before any of the job's code.
void continue_into_checkpoint(int pid, uint64_t nonce) {
  Request request{RequestKind::kJoin, nonce};
  for (int tid : list_numbered(cat("/proc/", pid, "/task")).value_or({})) {
    const siginfo_t info = request_info(request);
    sys(SYS_rt_tgsigqueueinfo, pid, tid, kControlSignal, &info);
    request.kind = RequestKind::kPark;
  }
  sys(SYS_kill, pid, SIGCONT);
}

Status ask(const TreeMember& member, SaverMessage type, ByteView body = {}) {
  CR_TRY(member.channel.send(type, body));
  return member.expect(kStopped);
}

class TreeStopper {
 public:
  TreeStopper(Vector<TreeMember>& members, int keeper, int64_t timeout, DescriptorStore& store,
              MemoryBudget& budget)
      : members_(members),
        store_(store),
        budget_(budget),
        keeper_(keeper),
        timeout_(timeout),
        known_{own_pid(), members[0].pid} {
    std::sort(known_.begin(), known_.end());
  }

  Status run() {
    Status status = stop_all();
    for (const UnstoppedProcess& process : waiting_) {
      if (process.was_stopped) stop_and_wait(process.pid);
      // A process in another namespace or root directory may be unable to answer at all.
      if (Status isolated = check_unstopped_isolation(process.pid, keeper_); !isolated.ok())
        status = std::move(isolated);
    }
    return status;
  }

 private:
  struct UnstoppedProcess {
    int pid;
    bool is_disabled = false;
    bool was_stopped = false;
  };

  Status stop_all() {
    renew_deadline();
    // A process that dies leaves its children to the keeper or to a subreaper, whose children may
    // have been listed already. So the tree has stopped only when a whole pass finds nothing to
    // wait for.
    for (;;) {
      CR_ASSIGN(const bool settled, find_unstopped());
      if (settled && waiting_.empty()) return {};
      if (monotonic_now() > deadline_ && waiting_.empty())
        return transient_failure("the job's processes came and went too fast to be stopped");
      budget_.set_process_counts(members_.size(), waiting_.size());
      CR_TRY(budget_.spend(waiting_.size() * kMemoryToStop));
      CR_TRY(await_unstopped());
    }
  }

  void renew_deadline() { deadline_ = monotonic_now() + timeout_; }

  void admit(TreeMember member) {
    known_.insert(std::lower_bound(known_.begin(), known_.end(), member.pid), member.pid);
    members_.push_back(std::move(member));
    renew_deadline();
  }

  Result<Vector<int>> unknown_children_of(int parent) const {
    CR_ASSIGN(Vector<int> children, list_children(parent));
    std::erase_if(children,
                  [&](int pid) { return std::binary_search(known_.begin(), known_.end(), pid); });
    return children;
  }

  // False if the keeper's list may have skipped a process, as it can while the keeper reaps.
  Result<bool> find_unstopped() {
    for (size_t i = 0; i < members_.size(); i++) {
      if (members_[i].is_zombie()) continue;
      CR_ASSIGN(const Vector<int> children, unknown_children_of(members_[i].pid));
      for (int pid : children) waiting_.push_back({pid});
    }
    if (keeper_ == 0) return true;
    CR_ASSIGN(const Vector<int> orphans, unknown_children_of(keeper_));
    for (int pid : orphans) waiting_.push_back({pid});
    CR_ASSIGN(const Vector<int> again, unknown_children_of(keeper_));
    return again == orphans;
  }

  // Sends the request to join if the process is ready for it. Returns true if the process has
  // ended, so that there is nothing more to wait for.
  Result<bool> ask_to_join(int pid) {
    Result<ProcessStat> stat = read_untraced_stat(pid);
    if (!stat.ok())
      return stat.error().code == ENOENT || stat.error().code == ESRCH ? Result<bool>(true)
                                                                       : stat.error();
    const bool is_helper = stat->exit_signal == kControlSignal;
    if (stat->has_ended()) {
      if (stat->parent == keeper_ || stat->state == 'X') return false;  // It is about to be reaped.
      if (is_helper) {
        known_.insert(std::lower_bound(known_.begin(), known_.end(), pid), pid);
      } else {
        admit({pid, std::move(*stat)});
      }
      return true;
    }
    // This is a background writer from before the leader's last exec, which the leader has
    // forgotten. The checkpoint waits for as long as it runs.
    if (is_helper && stat->parent == members_[0].pid) return checkpoints_disabled_error();
    if (is_helper || readiness_of(pid, *stat) != Readiness::kAsk) return false;
    if (stat->state == 'T' || stat->state == 't' || blocks_control_signal(pid)) return false;
    CR_TRY(listen());
    send_request(pid, {RequestKind::kJoin, nonce_});
    return false;
  }

  Status listen() {
    if (listener_.valid()) return {};
    CR_ASSIGN(listener_, Channel::listen(nonce_));
    return {};
  }

  Status tell_parent(int parent, SaverMessage type, ByteView body = {}) const {
    const auto found = std::ranges::find(members_, parent, &TreeMember::pid);
    return found == members_.end() ? Status() : ask(*found, type, body);
  }

  // Continues the processes that job control has stopped, and returns whether there were any. This
  // is done only after the timeout, because a scheduler that resumes a suspended job continues its
  // processes one by one.
  Result<bool> continue_suspended() {
    bool found = false;
    for (UnstoppedProcess& process : waiting_) {
      const ProcessStat stat = read_untraced_stat(process.pid).value_or({});
      if (stat.state != 'T' || process.was_stopped || stat.exit_signal == kControlSignal) continue;
      const Readiness readiness = readiness_of(process.pid, stat);
      if (readiness != Readiness::kAsk && readiness != Readiness::kAsked) continue;
      CR_TRY(listen());
      CR_TRY(tell_parent(stat.parent, kNoteStoppedChild, encode(ChildStatus{process.pid})));
      continue_into_checkpoint(process.pid, nonce_);
      found = process.was_stopped = true;
      renew_deadline();
    }
    return found;
  }

  Status accept_one() {
    Result<Channel> channel = Channel::accept(listener_.get());
    if (!channel.ok()) return channel.error().code == EPERM ? Status() : channel.error();
    TreeMember member{.pid = channel->peer_pid(), .channel = std::move(*channel)};
    const auto process = std::find_if(waiting_.begin(), waiting_.end(),
                                      [&](UnstoppedProcess n) { return n.pid == member.pid; });
    if (process == waiting_.end()) return {};
    const Result<Message> greeting = member.expect(kStopped);
    // A process that has disabled checkpoints joins by itself if it enables them in time.
    process->is_disabled =
        !greeting.ok() && to_attempt_result(greeting.error()).outcome == Outcome::kDisabled;
    if (process->is_disabled) return {};
    if (!greeting.ok()) return greeting.error();
    CR_ASSIGN(member.stat, read_stat(member.pid));
    member.was_stopped = process->was_stopped;
    CR_ASSIGN(StoredFd socket, store_.add(Fd(member.channel.release())));
    member.channel = Channel(std::move(socket));
    waiting_.erase(process);
    admit(std::move(member));
    const TreeMember& admitted = members_.back();
    if (!admitted.was_stopped) return {};
    CR_TRY(ask(admitted, kStopAgain));
    return tell_parent(admitted.stat.parent, kHideContinue);
  }

  Status await_unstopped() {
    while (!waiting_.empty()) {
      for (size_t i = waiting_.size(); i-- > 0;) {
        CR_ASSIGN(const bool done, ask_to_join(waiting_[i].pid));
        if (done) waiting_.erase(waiting_.begin() + static_cast<long>(i));
      }
      // Asking again takes time for each process, which must not starve those that are stopping.
      const auto pause = [&] { return kRecheckInterval * (1 + std::ssize(waiting_) / 4); };
      while (!waiting_.empty() && wait_readable(listener_.get(), pause())) CR_TRY(accept_one());
      if (waiting_.empty() || monotonic_now() <= deadline_) continue;
      for (const UnstoppedProcess& process : waiting_) {
        if (process.is_disabled) return checkpoints_disabled_error();
      }
      CR_ASSIGN(const bool has_continued, continue_suspended());
      if (has_continued) continue;
      for (const UnstoppedProcess& process : waiting_) {
        if (monotonic_now() > deadline_ + kGraceUnderLoad || !is_about_to_stop(process.pid)) {
          return explain_failure_to_stop(process.pid);
        }
      }
    }
    return {};
  }

  Vector<TreeMember>& members_;
  DescriptorStore& store_;
  MemoryBudget& budget_;
  int keeper_;
  int64_t timeout_;
  int64_t deadline_ = 0;
  Vector<int> known_;
  Vector<UnstoppedProcess> waiting_;
  uint64_t nonce_ = random_nonce();
  Fd listener_;
};

}  // namespace

Status TreeMember::await_answer() const {
  // The process that stopped the member may itself be stopped for the checkpoint, and so never
  // continue it.
  while (!wait_readable(channel.fd(), kStopCheckInterval)) {
    const char state = read_untraced_stat(pid).value_or({}).state;
    if (state == 'T' || state == 't') {
      return transient_failure("cannot save process ", pid, " (", quote(stat.name),
                               "): it is stopped; let it continue");
    }
  }
  return {};
}

Result<Message> TreeMember::expect(SaverMessage expected) const {
  CR_TRY(await_answer());
  Result<Message> message = channel.receive();
  if (!message.ok() && message.error().code == EPIPE)
    return transient_failure("process ", pid, " was killed during the checkpoint");
  if (!message.ok() || message->type == expected) return message;
  CR_ASSIGN(const AttemptResult trouble, decode<AttemptResult>(message->body));
  return to_error(trouble);
}

bool must_stop_again(const TreeMember& member) {
  if (!member.was_stopped) return false;
  const String status = read_file(cat("/proc/", member.pid, "/status")).value_or({});
  const std::optional<uint64_t> pending =
      parse_unsigned(find_field(status, "ShdPnd").value_or(""), 16);
  return pending && !has_signal(*pending, SIGCONT);
}

void stop_again(std::span<const TreeMember> members) {
  for (const TreeMember& member : members) {
    if (!must_stop_again(member)) continue;
    stop_and_wait(member.pid);
    // A traced process seems stopped as soon as the tracer holds it, which is before the parent
    // hears of the stop.
    const int64_t deadline = monotonic_now() + kGraceUnderLoad;
    while (read_untraced_stat(member.pid).value_or({}).state == 'R' && monotonic_now() < deadline)
      sleep_for(kRecheckInterval);
  }
}

Status stop_tree(Vector<TreeMember>& members, int keeper, int64_t timeout, DescriptorStore& store,
                 MemoryBudget& budget) {
  return TreeStopper(members, keeper, timeout, store, budget).run();
}

}  // namespace cr
