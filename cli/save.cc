// ckpt save: asks a running job for a checkpoint, and waits until the image is on disk.
#include <unistd.h>

#include <cstring>

#include "ckpt/job/option_values.h"
#include "ckpt/job/settings.h"
#include "ckpt/protocol/recognition.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"
#include "cli/launch/enclosing_job.h"
#include "cli/save_target.h"
#include "cli/subcommand.h"

namespace cr {
namespace {

constexpr int64_t kPollInterval = 50 * kMillisecond;
constexpr int64_t kFirstRepeat = 20 * kMillisecond;
constexpr int64_t kLongestRepeat = 2 * kSecond;
// How long each of these states of the job may last before the command gives up. check_target() has
// the conditions.
constexpr int64_t kStoppedTimeout = 2 * kSecond;
constexpr int64_t kUnconfirmedTimeout = 3 * kSecond;
constexpr int64_t kNoRuntimeTimeout = 10 * kSecond;
constexpr int64_t kUnacknowledgedTimeout = 12 * kSecond;
constexpr int64_t kEndedTimeout = 300 * kMillisecond;  // The answer may be on its way.
constexpr int64_t kExitTimeout = 5 * kSecond;
constexpr int64_t kDefaultTimeout = 60 * kMinute;

struct Answer {
  Reply reply;
  String message;
};

Result<Fd> open_reply_socket(uint64_t nonce) {
  CR_ASSIGN(Fd socket,
            checked_fd(sys(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                       "cannot make a socket"));
  const SocketName name(nonce);
  const int on = 1;
  setsockopt(socket.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
  CR_TRY(check(sys(SYS_bind, socket.get(), &name.address, name.size), "cannot name a socket"));
  return socket;
}

// Returns the next reply, if one is waiting. Any user can see the socket's name, so replies count
// only if they come from the job's user or from root.
std::optional<Answer> next_answer(int socket, uint32_t job_user) {
  for (;;) {
    char bytes[16384];
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(ucred))];
    iovec piece{bytes, sizeof bytes};
    msghdr datagram{.msg_iov = &piece,
                    .msg_iovlen = 1,
                    .msg_control = control,
                    .msg_controllen = sizeof control};
    const ssize_t size = recvmsg(socket, &datagram, 0);
    if (size < 0) return std::nullopt;
    const cmsghdr* header = CMSG_FIRSTHDR(&datagram);
    if (size == 0 || header == nullptr || header->cmsg_type != SCM_CREDENTIALS) continue;
    ucred sender{};
    std::memcpy(&sender, CMSG_DATA(header), sizeof sender);
    if (sender.uid != 0 && sender.uid != job_user) continue;
    return Answer{static_cast<Reply>(bytes[0]), String(bytes + 1, size - 1)};
  }
}

// Measures for how long a condition has been true at every call.
class ConditionTimer {
 public:
  bool longer_than(int64_t limit, bool holds) {
    if (!holds || since_ == 0) since_ = holds ? monotonic_now() : 0;
    return holds && monotonic_now() - since_ > limit;
  }

 private:
  int64_t since_ = 0;
};

// One request, repeated until it is answered.
class PendingRequest {
 public:
  PendingRequest(const SaveTarget& target, Request request, int socket, int64_t timeout)
      : target_(target), request_(request), socket_(socket), timeout_(timeout) {}

  // Reads the replies, and sends the request again if that is due. Returns true once the image is
  // on disk.
  Result<bool> advance() {
    while (const std::optional<Answer> answer = next_answer(socket_, target_.user())) {
      if (answer->reply == Reply::kSaved) return true;
      if (answer->reply == Reply::kFailed) return failure(answer->message);
      acknowledged_ = true;
      interval_ = kLongestRepeat;
      next_send_ = monotonic_now() + interval_;
    }
    const bool stopped = target_.is_stopped();
    if (!stopped && monotonic_now() >= next_send_) send();
    CR_TRY(check_target(stopped));
    return false;
  }

  int64_t pause() const {
    return std::clamp(next_send_ - monotonic_now(), 2 * kMillisecond, kPollInterval);
  }

 private:
  void send() {
    could_send_ = target_.send(request_);
    if (!could_send_) return;
    next_send_ = monotonic_now() + interval_;
    interval_ = std::min(2 * interval_, kLongestRepeat);
  }

  Status check_target(bool stopped) {
    const int pid = target_.pid();
    if (ended_.longer_than(kEndedTimeout, target_.has_ended())) {
      return failure("the job (process ", pid,
                     ") ended before it was saved; any earlier image is whole");
    }
    if (stopped_.longer_than(kStoppedTimeout, stopped)) {
      return failure("the job (process ", pid, ") is stopped; continue it with 'kill -CONT ", pid,
                     "' and ask again");
    }
    if (unconfirmed_.longer_than(kUnconfirmedTimeout, !target_.is_confirmed() && !acknowledged_)) {
      return target_.not_a_job();
    }
    if (no_runtime_.longer_than(kNoRuntimeTimeout, !could_send_)) {
      return failure("process ", pid, " has become a program that ckpt's runtime cannot enter; ",
                     "is it 32-bit or set-uid?");
    }
    const int64_t waited = monotonic_now() - began_;
    if (unacknowledged_.longer_than(kUnacknowledgedTimeout, !acknowledged_ && waited > kSecond &&
                                                                !is_busy_with_image(pid))) {
      return failure("the job (process ", pid,
                     ") does not answer: its first process blocks signal ",
                     "33, is stuck in the kernel or has lost ckpt's runtime; ask again later");
    }
    if (timeout_ != kNever && waited > timeout_) {
      return failure("the job (process ", pid, ") has not been saved within ",
                     human_duration(timeout_),
                     ", and may still be; --timeout sets how long to wait");
    }
    return {};
  }

  const SaveTarget& target_;
  Request request_;
  int socket_;
  int64_t timeout_;
  int64_t began_ = monotonic_now();
  bool acknowledged_ = false;
  bool could_send_ = true;
  int64_t next_send_ = 0;
  int64_t interval_ = kFirstRepeat;
  ConditionTimer ended_, stopped_, unconfirmed_, no_runtime_, unacknowledged_;
};

// Whether `pid` is a process or the supervisor of the job that this command runs in. The checkpoint
// will then include this command.
bool is_own_job(int pid, const std::optional<Membership>& job) {
  if (!job) return false;
  const Result<ProcessStat> keeper = read_stat(job->keeper);
  return check_ancestry(pid, job->ancestor()) == Ancestry::kDescendant ||
         (keeper.ok() && keeper->parent == pid);
}

// Waits for an evicted job to exit, so that the next line of a script finds it gone.
void await_exit(const SaveTarget& target) {
  const int64_t deadline = monotonic_now() + kExitTimeout;
  while (!target.has_ended() && monotonic_now() < deadline) {
    wait_readable(target.end_descriptor(), 2 * kMillisecond);
  }
}

Result<int64_t> chosen_timeout(const Arguments& arguments) {
  if (!arguments.has("timeout")) return kDefaultTimeout;
  const Text given = arguments.last("timeout");
  if (given == "never") return kNever;
  const std::optional<int64_t> timeout = parse_duration(given);
  if (timeout.value_or(0) > 0) return *timeout;
  return failure("--timeout: ", quote(given),
                 " is not a duration; write for instance 90s, 2h or never");
}

Result<int> save(const Arguments& arguments) {
  CR_ASSIGN(const int pid, parse_process_id(arguments.last("PID")));
  CR_ASSIGN(const int64_t timeout, chosen_timeout(arguments));
  const bool evict = arguments.has("exit");
  set_forced(find_variable(environ, "CKPT_FORCE").value_or(""));
  const std::optional<Membership> job = enclosing_job();
  const bool own_job = is_own_job(pid, job);
  // Inside a job, this command holds no pidfd, since a checkpoint may have to save its descriptors.
  CR_ASSIGN(const SaveTarget target, SaveTarget::find(pid, !job));
  const Request request{evict ? RequestKind::kEvict : RequestKind::kSave, random_nonce()};
  CR_ASSIGN(const Fd socket, open_reply_socket(request.value));

  for (PendingRequest pending(target, request, socket.get(), timeout);;) {
    {
      // If this process is part of the job, the checkpoint must stop it between two rounds of the
      // loop.
      const SignalsBlocked blocked(signal_bit(kControlSignal));
      const std::optional<Membership> now = own_job ? enclosing_job() : std::nullopt;
      if (now && now->restart_count != job->restart_count) return 0;  // Resumed from the image.
      CR_ASSIGN(const bool saved, pending.advance());
      if (saved) break;
    }
    wait_readable(socket.get(), pending.pause());
  }
  if (evict && !own_job) await_exit(target);
  return 0;
}

}  // namespace

Subcommand save_command() {
  return {.name = "save",
          .summary = "Checkpoint a running job, and return when the image is on disk",
          .examples =
              "  ckpt save 4242           the job goes on\n"
              "  ckpt save --exit 4242    the job exits with 85\n",
          .parameters = {{Parameter::Form::kFlag, "exit", "End the job once it is saved"},
                         {Parameter::Form::kValue, "timeout",
                          "Stop waiting after this long, or never (default: 1h)", "DURATION"},
                         {Parameter::Form::kPositional, "PID",
                          "The job's process id, or that of the command that started it"}},
          .run = save};
}

}  // namespace cr
