#include "runtime/member.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "ckpt/sys/arena.h"
#include "runtime/aside.h"
#include "runtime/child_deaths.h"
#include "runtime/describe.h"
#include "runtime/files/attachment.h"
#include "runtime/files/inode_aliases.h"
#include "runtime/helper_process.h"
#include "runtime/job.h"
#include "runtime/job_control.h"
#include "runtime/last_error.h"
#include "runtime/queue_changes.h"
#include "runtime/run_state.h"
#include "runtime/saver_loss.h"
#include "runtime/user_hooks.h"
#include "runtime/x86_64/context.h"

namespace cr {
namespace {

uint64_t last_joined = 0;
unsigned failed_joins = 0;
std::atomic<uint64_t> deferred_join = 0;

Status send_with_memory(const Channel& saver, Step step, ByteView body,
                        const MemoryHandles& handles) {
  const int descriptors[] = {handles.memory.get(), handles.pagemap.get()};
  return saver.send(step, body, descriptors);
}

class Member {
 public:
  // A process that is not dumpable cannot read its own /proc.
  Member(const Channel& saver, Pause& pause)
      : saver_(saver), pause_(pause), dumpable_(sys(SYS_prctl, PR_GET_DUMPABLE) == 1) {
    if (!dumpable_) sys(SYS_prctl, PR_SET_DUMPABLE, 1);
  }
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() {
    if (!dumpable_) sys(SYS_prctl, PR_SET_DUMPABLE, 0);
  }

  Status answer(const Message& message) {
    if (message.type == kDescribe) return describe(message.body);
    if (message.type == kNextDescriptors) return send_descriptors();
    if (is_job_control_step(message.type)) {
      CR_TRY(take_job_control_step(message));
      return saver_.send(kStopped);
    }
    if (message.type == kAskEnd) return tell_end(message.body);
    if (message.type == kFarewell) return prepare_to_end();
    if (message.type == kSnapshot) return leave_snapshot();
    if (message.type == kReplaceSocket) {
      CR_TRY(replace_own_socket(message));
      return saver_.send(kStopped);
    }
    return failure("process ", own_pid(), " has a runtime that is too old for this checkpoint");
  }

  Verdict survive_saver() const {
    if (!has_said_farewell_) {
      restore_fork_advice(process_.mappings);
      stop_again_without_saver();
      return {Outcome::kFailed, "the process that writes the image has died"};
    }
    // The image is committed, and the saver may have killed other members already.
    if (job.pid != job.membership.leader) sys(SYS_kill, own_pid(), SIGKILL);
    return {Outcome::kSaved, "saved the job; it exits"};
  }

 private:
  Status describe(ByteView request) {
    CR_ASSIGN(const Inheritance inherited, decode<Inheritance>(request));
    CR_ASSIGN(descriptors_, list_own_descriptors());
    std::erase(descriptors_, saver_.fd());
    note_open_inodes(descriptors_);
    CR_ASSIGN(const MemoryHandles handles, open_own_memory());
    CR_ASSIGN(process_, describe_process(pause_, inherited, handles.memory.get()));
    process_.attributes.dumpable = dumpable_;
    return send_with_memory(saver_, kDescription, encode(process_), handles);
  }

  Status send_batch(std::span<const int> numbers, bool with_duplicates) {
    DescriptorBatch batch;
    for (int number : numbers)
      batch.descriptors.push_back({number, sys(SYS_fcntl, number, F_GETFD) == FD_CLOEXEC});
    CR_TRY(saver_.send(kDescriptors, encode(batch), with_duplicates ? numbers : numbers.first(0)));
    sent_ += numbers.size();
    return {};
  }

  Status send_descriptors() {
    const std::span<const int> rest = std::span(descriptors_).subspan(sent_);
    Status sent = send_batch(rest.first(std::min(rest.size(), Channel::kMostDescriptors)), true);
    // The kernel will not pass an io_uring, and does not say which descriptor it is.
    const auto was_refused = [&] {
      return !sent.ok() && (sent.error().code == EINVAL || sent.error().code == EBADF);
    };
    if (was_refused()) sent = send_batch(rest.first(1), true);
    if (was_refused()) sent = send_batch(rest.first(1), false);
    if (!sent.ok() && sent.error().code == ETOOMANYREFS) {
      return not_yet(
          "this user has too many descriptors in flight between processes; raise ulimit -n");
    }
    return sent;
  }

  Status tell_end(ByteView request) const {
    CR_ASSIGN(ChildsEnd child, decode<ChildsEnd>(request));
    siginfo_t end{};
    sys(SYS_waitid, P_PID, child.pid, &end, WEXITED | WNOHANG | WNOWAIT | __WALL, nullptr);
    if (end.si_pid == 0)
      return not_yet("process ", child.pid, " has ended, but a debugger still holds it");
    child.wait_status = end.si_code == CLD_EXITED ? W_EXITCODE(end.si_status, 0) : end.si_status;
    note_child_status(child.wait_status);
    return saver_.send(kEnd, encode(child));
  }

  // The kernel would mark each held robust mutex as abandoned, in mapped files too. Their owners
  // live on in the image.
  Status prepare_to_end() {
    has_said_farewell_ = true;
    const auto forget_robust_list = [](StoppedThread& thread) {
      sys(SYS_set_robust_list, 0, thread.anchors.robust_list_size);
    };
    forget_robust_list(pause_.self);
    run_on_other_threads(pause_.self, forget_robust_list);
    return saver_.send(kStopped);
  }

  // The copy only holds the memory, until the saver hangs up.
  Status leave_snapshot() const {
    CR_ASSIGN(auto ends, Channel::pair());
    const long copy = fork_snapshot(process_.mappings, 0);
    CR_TRY(check(copy, "cannot fork a snapshot of process ", process_.pid));
    if (copy != 0) {
      // If the copy dies before it has answered, the saver must hear that from this process.
      ends.second = Channel();
      return ends.first.receive().ok() ? Status() : failure("a snapshot of the job was killed");
    }
    sys(SYS_setpgid, 0, 0);  // The job may kill the group that it came from.
    const int kept[] = {saver_.fd(), ends.second.fd()};
    become_helper(kept);
    const Result<MemoryHandles> handles = open_own_memory();
    if (!handles.ok() || !send_with_memory(saver_, kMemory, {}, *handles).ok()) exit_process(0);
    if (!ends.second.send(kMemory).ok()) exit_process(0);
    pollfd hangup{.fd = saver_.fd()};
    sys_retry(SYS_ppoll, &hangup, 1, nullptr, nullptr, 0);
    exit_process(0);
  }

  const Channel& saver_;
  Pause& pause_;
  bool dumpable_;
  bool has_said_farewell_ = false;
  Process process_;
  Vector<int> descriptors_;
  size_t sent_ = 0;
};

// Aside, since other threads may still be running or the descriptor table may be full.
void report_trouble(uint64_t nonce, const Error& error) {
  run_aside([&] {
    const Result<Channel> saver = Channel::connect(nonce);
    if (saver.ok()) ignore(saver->send(kTrouble, encode(verdict_of(error))));
  });
}

Result<Channel> stop_and_connect(Pause& pause, uint64_t nonce) {
  CR_TRY(stop_other_threads(pause.self, patience_for_attempt(failed_joins++)));
  failed_joins = 0;
  if (have_other_threads_disabled_checkpoints()) return held_off();
  CR_ASSIGN(Channel saver, Channel::connect(nonce));
  CR_TRY(saver.send(kStopped));
  return saver;
}

Outcome attend(Pause& pause, uint64_t nonce) {
  const Result<Channel> saver = stop_and_connect(pause, nonce);
  if (!saver.ok()) {
    report_trouble(nonce, saver.error());
    return Outcome::kNotYet;
  }
  const Verdict verdict = serve_saver(*saver, pause, [] { return Status(); });
  if (verdict.outcome != Outcome::kSaved) set_last_error(verdict.message);
  return verdict.outcome;
}

}  // namespace

Verdict serve_saver(const Channel& saver, Pause& pause, FunctionRef<Status()> on_job_stopped) {
  Member member(saver, pause);
  const AtScopeExit enter_next_epoch([] { follow_journal(); });
  for (bool are_queues_changing = false;;) {
    const Result<Message> message = saver.receive();
    if (!message.ok() && are_queues_changing) end_job_with_lost_data();
    if (!message.ok()) return member.survive_saver();
    if (message->type != kReplaceSocket) are_queues_changing = message->type == kQueuesChanging;
    if (message->type == kQueuesChanging || message->type == kQueuesIntact) continue;
    if (message->type == kVerdict) {
      return decode<Verdict>(message->body)
          .value_or({Outcome::kFailed, "the saver's answer made no sense"});
    }
    Status answered = message->type == kDescribe ? on_job_stopped() : Status();
    if (answered.ok()) answered = member.answer(*message);
    if (!answered.ok()) ignore(saver.send(kTrouble, encode(verdict_of(answered.error()))));
  }
}

void join_checkpoint(ucontext_t& frame, uint64_t nonce) {
  if (nonce == last_joined || is_in_vdso(interrupted_at(frame)) || !try_take_turn()) return;
  if (!are_checkpoints_disabled()) {
    last_joined = nonce;
    pause_process(frame, false, [&](Pause& pause) { return attend(pause, nonce); });
  } else if (deferred_join.exchange(nonce) != nonce) {
    run_aside([&] { report_trouble(nonce, held_off()); });
    release_arena();
  }
  end_turn();
}

bool has_deferred_join() { return deferred_join != 0; }

uint64_t take_deferred_join() { return deferred_join == 0 ? 0 : deferred_join.exchange(0); }

}  // namespace cr
