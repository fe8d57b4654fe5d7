#include "supervisor/tracer/current_call.h"

#include <poll.h>

#include <algorithm>
#include <climits>

#include "ckpt/sys/clock.h"
#include "supervisor/tracer/call_forms.h"
#include "supervisor/tracer/ptrace.h"

namespace cr {
namespace {

using Form = TimeoutArgument::Form;

// Keeps the sum of two times from overflowing. It is more than a century.
constexpr int64_t kLongestWait = INT64_MAX / 2;
// The scratch area begins with a timespec, a pollfd or pselect6's last argument.
constexpr uint64_t kSignalSetOffset = 64;
constexpr uint64_t kSignalInfoOffset = 128;

constexpr long kRestartFromBlock = -516;  // ERESTART_RESTARTBLOCK

// The others are ERESTARTSYS, ERESTARTNOINTR and ERESTARTNOHAND. Only a tracer sees any of them.
bool asks_for_restart(long result) {
  return result == -512 || result == -513 || result == -514 || result == kRestartFromBlock;
}

std::optional<int64_t> read_time(int tid, uint64_t address) {
  const std::optional<timespec> time = read_value<timespec>(tid, address);
  if (!time) return std::nullopt;
  return std::min(to_nanoseconds(*time), kLongestWait);
}

// A set that was filled by memset() would hold the control signal back, or take it. Returns the
// address of the set to use instead.
uint64_t without_control_signal(int tid, uint64_t set, CurrentCall::Scratch scratch) {
  const SignalSet given = set != 0 ? read_value<SignalSet>(tid, set).value_or(0) : 0;
  const SignalSet wanted = given & ~signal_bit(kControlSignal);
  const bool is_replaced =
      wanted != given && write_memory(tid, scratch() + kSignalSetOffset, &wanted, sizeof wanted);
  return is_replaced ? scratch() + kSignalSetOffset : set;
}

void adapt_signal_arguments(int tid, SystemCall& call, CurrentCall::Scratch scratch) {
  if (const std::optional<int> index = signal_set_index_of(call))
    call.arguments[*index] =
        syscall_word(without_control_signal(tid, call.arguments[*index], scratch));
  // The tracer needs to know who has sent a signal, even if the job does not.
  if (call.number == SYS_rt_sigtimedwait && call.arguments[1] == 0 && scratch() != 0)
    call.arguments[1] = syscall_word(scratch() + kSignalInfoOffset);
  if (call.number != SYS_pselect6 || call.arguments[5] == 0) return;
  // This call takes the address of a pair: the set's address and its size.
  const uint64_t given = read_value<uint64_t>(tid, call.arguments[5]).value_or(0);
  const uint64_t pair[] = {without_control_signal(tid, given, scratch), sizeof(SignalSet)};
  if (pair[0] != given && write_memory(tid, scratch(), pair, sizeof pair))
    call.arguments[5] = syscall_word(scratch());
}

}  // namespace

bool CurrentCall::begin(int tid, Registers& registers, Scratch scratch) {
  const SystemCall made = registers.call();
  const bool continues = std::exchange(is_rewound_, false) && made.number == call_.number;
  call_ = made;
  SystemCall given = made;
  const bool is_socket_ready = std::exchange(is_socket_ready_, false);
  if (!continues) {
    began_ = monotonic_now();
    deadline_ = kNoDeadline;
    done_ = 0;
  } else if (done_ != 0) {
    // If the rest cannot be found any more, a call that returns 0 ends the transfer.
    given = rest_of_transfer(tid, made, done_).value_or(SystemCall{SYS_sched_yield, {}});
  } else if (deadline_ != kNoDeadline && !is_socket_ready) {
    given = with_time_left(tid, made, scratch);
  }
  adapt_signal_arguments(tid, given, scratch);
  is_changed_ = given.number != made.number || !std::ranges::equal(given.arguments, made.arguments);
  registers.set_call(given);
  return is_changed_;
}

bool CurrentCall::end(int tid, Registers& registers) {
  if (!registers.is_at_call()) return false;  // As after rt_sigreturn().
  const long result = registers.result();
  const bool has_polled = registers.call().number == SYS_poll && call_.number != SYS_poll;
  const bool was_changed = std::exchange(is_changed_, false);
  if (was_changed) registers.set_call(call_);
  if (asks_for_restart(result) || (result == -EINTR && is_never_restarted(call_))) {
    if (deadline_ == kNoDeadline) deadline_ = find_deadline(tid, result);
    rewind(registers, result);
    return true;
  }
  if (has_polled) {
    is_socket_ready_ = result != 0;
    is_socket_ready_ ? rewind(registers, -EINTR) : registers.set_result(-EAGAIN);
    return true;
  }
  // The signal that has cut a transfer short may go to another thread, so the cause is unknown. If
  // it was another one, such as O_NONBLOCK, the next part fails and the job gets the same count.
  const long total = std::exchange(done_, 0) + std::max(result, 0L);
  if (total != 0) registers.set_result(total);
  if (result <= 0 || !rest_of_transfer(tid, call_, total)) return was_changed;
  done_ = total;
  rewind(registers, total);
  return true;
}

// How long the call has already waited is unknown, unless it is a sleep that says what is left.
bool CurrentCall::adopt(int tid, Registers& registers) {
  call_ = registers.call();
  began_ = monotonic_now();
  return end(tid, registers);
}

bool CurrentCall::show_signal(Registers& registers) {
  if (!std::exchange(is_rewound_, false)) return false;
  registers.end_rewound_call(done_ != 0 ? std::exchange(done_, 0) : interrupted_result_);
  return true;
}

// The return from a signal handler makes the kernel forget the block that holds the timeout.
bool CurrentCall::leave_to_kernel(Registers& registers) {
  return interrupted_result_ == kRestartFromBlock && !has_been_handed_over_ &&
         show_signal(registers);
}

InterruptedCall CurrentCall::hand_over() {
  if (!std::exchange(is_rewound_, false)) return {};
  return {.number = call_.number,
          .result = interrupted_result_,
          .time_left = deadline_ == kNoDeadline ? InterruptedCall::kNone
                                                : std::max<int64_t>(deadline_ - monotonic_now(), 0),
          .bytes_done = done_};
}

void CurrentCall::take_back(const InterruptedCall& call) {
  is_rewound_ = call.number != InterruptedCall::kNone;
  has_been_handed_over_ = true;
  call_.number = static_cast<int>(call.number);
  interrupted_result_ = call.result;
  began_ = monotonic_now();
  deadline_ = call.time_left == InterruptedCall::kNone ? kNoDeadline : began_ + call.time_left;
  done_ = call.bytes_done;
}

void CurrentCall::rewind(Registers& registers, long result) {
  registers.rewind();
  is_rewound_ = true;
  has_been_handed_over_ = false;
  interrupted_result_ = result;
}

int64_t CurrentCall::find_deadline(int tid, long result) const {
  const std::optional<TimeoutArgument> timeout = timeout_of(call_);
  if (!timeout) {
    // A wait for a socket without a timeout asks for a restart instead.
    const std::optional<int64_t> limit =
        result == -EINTR ? socket_timeout_of(tid, call_) : std::nullopt;
    return limit ? began_ + std::min(*limit, kLongestWait) : kNoDeadline;
  }
  if (timeout->form == Form::kMilliseconds) {
    const int milliseconds = call_.integer(timeout->index);
    return milliseconds < 0 ? kNoDeadline : began_ + milliseconds * kMillisecond;
  }
  // This comes first, since the remainder may have overwritten the duration.
  if (const std::optional<int> remainder = remainder_index_of(call_)) {
    if (const std::optional<int64_t> left = read_time(tid, call_.arguments[*remainder]))
      return monotonic_now() + *left;
  }
  const std::optional<int64_t> time = read_time(tid, call_.arguments[timeout->index]);
  if (!time) return kNoDeadline;
  return timeout->form == Form::kDuration ? began_ + *time : *time;
}

// A socket's timeout is no argument, so the thread first polls the socket for the time that is
// left.
SystemCall CurrentCall::with_time_left(int tid, SystemCall call, Scratch scratch) const {
  const int64_t left = std::max<int64_t>(deadline_ - monotonic_now(), 0);
  const long milliseconds = std::min<int64_t>((left + kMillisecond - 1) / kMillisecond, INT_MAX);
  const std::optional<TimeoutArgument> timeout = timeout_of(call);
  if (!timeout) {
    const short events = socket_wait_of(call) == SocketWait::kOut ? POLLOUT : POLLIN;
    const pollfd socket{.fd = call.integer(0), .events = events};
    if (!write_memory(tid, scratch(), &socket, sizeof socket)) return call;
    return {SYS_poll, {syscall_word(scratch()), 1, milliseconds}};
  }
  const timespec time = to_timespec(timeout->form == Form::kDuration ? left : deadline_);
  if (timeout->form == Form::kMilliseconds) {
    call.arguments[timeout->index] = milliseconds;
  } else if (write_memory(tid, scratch(), &time, sizeof time)) {
    call.arguments[timeout->index] = syscall_word(scratch());
  }
  return call;
}

}  // namespace cr
