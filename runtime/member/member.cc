#include "runtime/member/member.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "ckpt/sys/arena.h"
#include "runtime/core/checkpoint_lock.h"
#include "runtime/core/helper_thread.h"
#include "runtime/core/job.h"
#include "runtime/core/last_error.h"
#include "runtime/core/run_state.h"
#include "runtime/core/x86_64/signal_frame.h"
#include "runtime/files/inode_aliases.h"
#include "runtime/files/journal_mapping.h"
#include "runtime/member/describe_process.h"
#include "runtime/member/helper_process.h"
#include "runtime/member/queue_changes.h"
#include "runtime/member/saver_death.h"
#include "runtime/requests/user_hooks.h"
#include "runtime/signals/killed_children.h"
#include "runtime/stop/job_control.h"

namespace cr {
namespace {

uint64_t last_joined = 0;
unsigned failed_joins = 0;
std::atomic<uint64_t> deferred_join = 0;
// How many threads have a HoldLifted.
CR_CLEARED_IN_CHILD std::atomic<int> hold_lifts = 0;
std::atomic<JoinHistory> join_history;

Status send_with_memory(const Channel& saver, SaverMessage type, ByteView body,
                        const MemoryHandles& handles) {
  const int descriptors[] = {handles.memory.get(), handles.pagemap.get()};
  return saver.send(type, body, descriptors);
}

// Gives back the pages of `stack` that only deeper calls than the present one have used.
[[gnu::noinline]] void discard_unused_stack(Range stack) {
  constexpr uint64_t kOwnFrameSize = 512;
  const uint64_t end =
      round_down(address_of(__builtin_frame_address(0)) - kOwnFrameSize, kPageSize);
  if (stack.contains(end)) sys(SYS_madvise, stack.start, end - stack.start, MADV_DONTNEED);
}

class Member {
 public:
  // A process that is not dumpable cannot read its own /proc, so it is dumpable during the
  // checkpoint.
  Member(const Channel& saver, PausedProcess& paused, DeferredFlags* deferred_flags)
      : saver_(saver),
        paused_(paused),
        deferred_flags_(deferred_flags),
        dumpable_(sys(SYS_prctl, PR_GET_DUMPABLE) == 1) {
    if (!dumpable_) sys(SYS_prctl, PR_SET_DUMPABLE, 1);
  }
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() {
    if (!dumpable_) sys(SYS_prctl, PR_SET_DUMPABLE, 0);
  }

  Status answer(const Message& message) {
    if (message.type == kAskProcessRecord) return describe(message.body);
    if (message.type == kNextDescriptors) return send_descriptors(message.body);
    if (is_job_control_message(message.type)) {
      CR_TRY(handle_job_control_message(message));
      return saver_.send(kStopped);
    }
    if (message.type == kAskChildStatus) return send_child_status(message.body);
    if (message.type == kPrepareToExit) return prepare_to_exit();
    if (message.type == kForkMemory) return leave_memory_fork();
    if (message.type == kReplaceSocket) {
      CR_TRY(replace_own_socket(message));
      return saver_.send(kStopped);
    }
    return failure("process ", own_pid(), " has a runtime that is too old for this checkpoint");
  }

  AttemptResult recover_from_saver_death() const {
    if (!is_about_to_exit_) {
      restore_fork_advice(unusual_in_fork_);
      stop_again_without_saver();
      return {Outcome::kFailed, "the process that writes the image has died"};
    }
    // The image is committed, and the saver may have killed other members already.
    if (!job.is_leader()) sys(SYS_kill, own_pid(), SIGKILL);
    return {Outcome::kSaved, "saved the job; it exits"};
  }

 private:
  Status describe(ByteView request) {
    CR_ASSIGN(const Inheritance inherited, decode<Inheritance>(request));
    CR_ASSIGN(descriptors_, list_own_descriptors());
    std::erase(descriptors_, saver_.fd());
    forget_open_inodes();
    for (const int number : descriptors_) note_open_inode(number, number);
    for (const int number : spare().set_aside()) {
      CR_ASSIGN(const Fd copy, spare().fetch(number));
      note_open_inode(number, copy.get());
    }
    CR_ASSIGN(const MemoryHandles handles, open_own_memory());
    CR_TRY(send_process_record(inherited, handles));
    // All processes of the job are stopped at once, so the free memory that each of them keeps in
    // its arena and on its stack adds up.
    discard_free_memory();
    discard_unused_stack(paused_.working_memory[0]);
    return {};
  }

  Status send_process_record(const Inheritance& inherited, const MemoryHandles& handles) {
    CR_ASSIGN(Process process,
              describe_process(paused_, deferred_flags_, inherited, handles.memory.get()));
    process.attributes.dumpable = dumpable_;
    for (const Mapping& mapping : process.mappings) {
      if (mapping.has(kDontFork) || mapping.has(kWipeOnFork) || mapping.has(kHugeTlb))
        unusual_in_fork_.push_back(mapping);
    }
    const Bytes encoded = encode(process);
    process.mappings = Vector<Mapping>();
    return send_with_memory(saver_, kProcessRecord, encoded, handles);
  }

  SpareDescriptors& spare() const { return *paused_.spare_descriptors; }

  Status send_batch(std::span<const int> numbers, bool with_duplicates) {
    DescriptorBatch batch;
    for (int number : numbers)
      batch.descriptors.push_back({number, sys(SYS_fcntl, number, F_GETFD) == FD_CLOEXEC});
    CR_TRY(saver_.send(kDescriptors, encode(batch), with_duplicates ? numbers : numbers.first(0)));
    sent_ += numbers.size();
    return {};
  }

  Status send_set_aside(size_t index) {
    const int number = spare().set_aside()[index];
    CR_ASSIGN(const Fd copy, spare().fetch(number));
    const int fd = copy.get();
    const DescriptorBatch batch{{{number, spare().is_close_on_exec(index)}}, true};
    return saver_.send(kDescriptors, encode(batch), {&fd, 1});
  }

  // The saver says how many descriptors it can take at once. An older saver says nothing, and takes
  // any number.
  Status send_descriptors(ByteView request) {
    if (set_aside_sent_ < spare().set_aside().size()) {
      if (request.empty()) return system_failure(-EMFILE, "cannot save process ", own_pid());
      return send_set_aside(set_aside_sent_++);
    }
    const size_t most = request.empty() ? Channel::kMaxDescriptors : request[0];
    const std::span<const int> rest = std::span(descriptors_).subspan(sent_);
    Status sent = send_batch(rest.first(std::min(rest.size(), most)), true);
    // The kernel will not pass an io_uring, and does not say which descriptor it has refused. So
    // the next descriptor is tried alone, and then without its duplicate.
    const auto was_refused = [&] {
      return !sent.ok() && (sent.error().code == EINVAL || sent.error().code == EBADF);
    };
    if (was_refused()) sent = send_batch(rest.first(1), true);
    if (was_refused()) sent = send_batch(rest.first(1), false);
    return sent;
  }

  Status send_child_status(ByteView request) const {
    CR_ASSIGN(ChildStatus child, decode<ChildStatus>(request));
    siginfo_t end{};
    sys(SYS_waitid, P_PID, child.pid, &end, WEXITED | WNOHANG | WNOWAIT | __WALL, nullptr);
    if (end.si_pid == 0)
      return transient_failure("process ", child.pid, " has ended, but a debugger still holds it");
    child.wait_status = end.si_code == CLD_EXITED ? W_EXITCODE(end.si_status, 0) : end.si_status;
    note_child_status(child.wait_status);
    return saver_.send(kChildStatus, encode(child));
  }

  // At the exit, the kernel would mark each held robust mutex as abandoned, even in mapped files.
  // Their owners live on in the image, so the threads unregister their lists.
  Status prepare_to_exit() {
    is_about_to_exit_ = true;
    const auto forget_robust_list = [](StoppedThread& thread) {
      sys(SYS_set_robust_list, 0, thread.registrations.robust_list_size);
    };
    forget_robust_list(paused_.self);
    run_on_other_threads(paused_.self, forget_robust_list);
    return saver_.send(kStopped);
  }

  // The memory fork does nothing but hold a copy of this process's memory, until the saver hangs
  // up.
  Status leave_memory_fork() const {
    CR_ASSIGN(auto ends, Channel::pair());
    const long copy = fork_memory(unusual_in_fork_, 0);
    CR_TRY(check(copy, "cannot fork the memory of process ", job.pid));
    if (copy != 0) {
      // If the memory fork dies before it has answered, the saver must hear that from this process.
      ends.second = Channel();
      return ends.first.receive().ok() ? Status()
                                       : failure("a fork that held the job's memory was killed");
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
  PausedProcess& paused_;
  DeferredFlags* deferred_flags_;
  bool dumpable_;
  bool is_about_to_exit_ = false;
  Vector<Mapping> unusual_in_fork_;  // The mappings that fork() does not simply copy.
  Vector<int> descriptors_;
  size_t sent_ = 0;
  size_t set_aside_sent_ = 0;
};

// This uses a helper thread, since other threads may still be running or the descriptor table may
// be full.
void send_error_to_saver(uint64_t nonce, const Error& error) {
  run_in_helper_thread([&] {
    const Result<Channel> saver = Channel::connect(nonce);
    if (saver.ok()) ignore(saver->send(kError, encode(to_attempt_result(error))));
  });
}

Result<Channel> stop_and_connect(PausedProcess& paused, uint64_t nonce,
                                 std::optional<SpareDescriptors>& spare) {
  CR_TRY(stop_other_threads(paused.self, stop_timeout_for_attempt(failed_joins++)));
  failed_joins = 0;
  if (have_other_threads_disabled_checkpoints()) return checkpoints_disabled_error();
  paused.spare_descriptors = &spare.emplace();
  CR_TRY(spare->make_room());
  CR_ASSIGN(Channel saver, Channel::connect(nonce));
  CR_TRY(saver.send(kStopped));
  return saver;
}

Outcome stop_and_serve_saver(PausedProcess& paused, uint64_t nonce) {
  std::optional<SpareDescriptors> spare;
  const Result<Channel> saver = stop_and_connect(paused, nonce, spare);
  if (!saver.ok()) {
    send_error_to_saver(nonce, saver.error());
    return Outcome::kNotYet;
  }
  const AttemptResult result = serve_saver(*saver, paused, nullptr, [] { return Status(); });
  if (result.outcome != Outcome::kSaved) set_last_error(result.message);
  return result.outcome;
}

}  // namespace

AttemptResult serve_saver(const Channel& saver, PausedProcess& paused,
                          DeferredFlags* deferred_flags, FunctionRef<Status()> on_job_stopped) {
  Member member(saver, paused, deferred_flags);
  const AtScopeExit enter_next_epoch([] { switch_to_next_epoch(); });
  for (bool are_queues_changing = false;;) {
    const Result<Message> message = saver.receive();
    if (!message.ok() && are_queues_changing) end_job_with_lost_data();
    if (!message.ok()) return member.recover_from_saver_death();
    if (message->type != kReplaceSocket) are_queues_changing = message->type == kQueuesChanging;
    if (message->type == kQueuesChanging || message->type == kQueuesIntact) continue;
    if (message->type == kResult) {
      AttemptResult result = decode<AttemptResult>(message->body)
                                 .value_or({Outcome::kFailed, "the saver's answer made no sense"});
      for (const LostWrite& write : result.lost_writes) note_lost_write(write);
      return result;
    }
    Status answered = message->type == kAskProcessRecord ? on_job_stopped() : Status();
    if (answered.ok()) answered = member.answer(*message);
    if (!answered.ok()) ignore(saver.send(kError, encode(to_attempt_result(answered.error()))));
  }
}

void join_checkpoint(ucontext_t& frame, uint64_t nonce) {
  if (nonce == last_joined || is_in_vdso(interrupted_at(frame)) || !try_lock_checkpoints()) return;
  if (!are_checkpoints_disabled() && (hold_lifts > 0 || !are_checkpoints_held())) {
    last_joined = nonce;
    deferred_join = 0;
    stop_signalling_holder();
    const Outcome outcome = pause_process(
        frame, false, [&](PausedProcess& paused) { return stop_and_serve_saver(paused, nonce); });
    join_history = {join_history.load().count + 1, outcome};
  } else if (deferred_join.exchange(nonce) != nonce) {
    run_in_helper_thread([&] { send_error_to_saver(nonce, checkpoints_disabled_error()); });
    release_arena();
    signal_holder();
  }
  unlock_checkpoints();
}

HoldLifted::HoldLifted() { hold_lifts++; }
HoldLifted::~HoldLifted() { hold_lifts--; }

JoinHistory joins_so_far() { return join_history; }

bool has_deferred_join() { return deferred_join != 0; }

uint64_t take_deferred_join() { return deferred_join == 0 ? 0 : deferred_join.exchange(0); }

}  // namespace cr
