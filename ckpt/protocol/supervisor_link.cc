#include "ckpt/protocol/supervisor_link.h"

#include <sys/wait.h>

#include "ckpt/job/inheritance.h"
#include "ckpt/record/encoding.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/clock.h"

namespace cr {
namespace {

constexpr int64_t kKeeperTimeout = 5 * kSecond;  // The keeper may have been stopped.

uint64_t receiver_of_problems = 0;

long send_query(int socket, SupervisorQuery query, Text prefix = {}, Text text = {}) {
  iovec pieces[] = {{&query, sizeof query},
                    {const_cast<char*>(prefix.data()), prefix.size()},
                    {const_cast<char*>(text.data()), text.size()}};
  const msghdr message{.msg_iov = pieces, .msg_iovlen = std::size(pieces)};
  return sys_retry(SYS_sendmsg, socket, &message, MSG_NOSIGNAL);
}

Result<Channel> ask_supervisor(uint64_t supervisor, SupervisorQuery::Kind kind) {
  CR_ASSIGN(Channel channel, Channel::connect(supervisor));
  CR_TRY(check(send_query(channel.fd(), {kind}), "cannot reach the job's supervisor"));
  return channel;
}

// Returns the socket, or a negated errno. This avoids Channel, whose errors allocate.
long send_to(uint64_t nonce, SupervisorQuery query, Text prefix = {}, Text text = {}) {
  long result = sys(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  Fd socket(result);
  const SocketName name(nonce);
  if (result >= 0) result = sys(SYS_connect, socket.get(), &name.address, name.size);
  if (result >= 0) result = send_query(socket.get(), query, prefix, text);
  return result < 0 ? result : socket.release();
}

long send_to_keeper(uint64_t supervisor, SupervisorQuery query) {
  return supervisor == 0 ? -ECONNREFUSED : send_to(keeper_socket(supervisor), query);
}

void forward_problem(Text prefix, Text message) {
  const SignalsBlocked blocked;
  const Fd socket(send_to(receiver_of_problems, {SupervisorQuery::Kind::kProblem}, prefix,
                          message.substr(0, kLongestProblem - prefix.size())));
}

Error no_answer() { return failure("the job's supervisor did not answer"); }

template <class Record>
Result<Record> fetch_record(uint64_t supervisor, SupervisorQuery::Kind kind) {
  CR_ASSIGN(const Channel channel, ask_supervisor(supervisor, kind));
  Bytes record;
  uint8_t piece[1024];
  while (const long got = sys_retry(SYS_read, channel.fd(), piece, sizeof piece)) {
    if (got < 0) return no_answer();
    record.insert(record.end(), piece, piece + got);
  }
  return decode<Record>(record);
}

}  // namespace

Result<TerminalChanges> fetch_terminal_changes(uint64_t supervisor) {
  return fetch_record<TerminalChanges>(supervisor, SupervisorQuery::Kind::kTerminal);
}

Result<SystemVIds> fetch_system_v_ids(uint64_t supervisor) {
  return fetch_record<SystemVIds>(keeper_socket(supervisor), SupervisorQuery::Kind::kSystemVIds);
}

Result<JobContext> fetch_context(uint64_t supervisor) {
  CR_ASSIGN(JobContext context,
            fetch_record<JobContext>(supervisor, SupervisorQuery::Kind::kContext));
  if (context.supervisor != supervisor) return no_answer();
  follow_time_namespace(context);
  return context;
}

Result<Fd> fetch_log(uint64_t supervisor) {
  CR_ASSIGN(const Channel channel, ask_supervisor(supervisor, SupervisorQuery::Kind::kLog));
  CR_ASSIGN(Message answer, channel.receive());
  if (answer.descriptors.empty()) return no_answer();
  return std::move(answer.descriptors[0]);
}

Status report_eviction(uint64_t supervisor) {
  CR_ASSIGN(const Channel channel, ask_supervisor(supervisor, SupervisorQuery::Kind::kEvicted));
  uint8_t answer = 0;
  if (sys_retry(SYS_read, channel.fd(), &answer, 1) != 1) return no_answer();
  return {};
}

void announce_signal_sender(uint64_t supervisor) {
  tell_keeper(supervisor, SupervisorQuery::Kind::kAnnounce, own_pid());
}

bool was_signal_sender(uint64_t supervisor, int pid) {
  return ask_keeper(supervisor, SupervisorQuery::Kind::kWasSender, pid) == 1;
}

void forward_problems_to(uint64_t supervisor) {
  receiver_of_problems = supervisor;
  set_problem_listener(supervisor != 0 ? forward_problem : nullptr);
}

Text ask_for_last_problem(uint64_t supervisor, std::span<char> buffer) {
  const SignalsBlocked blocked;
  const Fd socket(send_to(supervisor, {SupervisorQuery::Kind::kLastProblem}));
  if (!socket.valid() || !wait_readable(socket.get(), kKeeperTimeout)) return {};
  const long size = sys(SYS_read, socket.get(), buffer.data(), buffer.size());
  return {buffer.data(), static_cast<size_t>(std::max(size, 0L))};
}

// The keeper reads its connections in order, so this need not wait for an answer. Signals are
// blocked so that no checkpoint finds the socket.
void tell_keeper(uint64_t supervisor, SupervisorQuery::Kind kind, int pid) {
  const SignalsBlocked blocked;
  const Fd socket(send_to_keeper(supervisor, {kind, pid}));
}

std::optional<uint8_t> ask_keeper(uint64_t supervisor, SupervisorQuery::Kind kind, int pid) {
  const SignalsBlocked blocked;
  const Fd socket(send_to_keeper(supervisor, {kind, pid}));
  uint8_t answer = 0;
  if (!socket.valid() || !wait_readable(socket.get(), kKeeperTimeout) ||
      sys(SYS_read, socket.get(), &answer, 1) != 1) {
    return std::nullopt;
  }
  return answer;
}

std::optional<uint8_t> ask_keeper_until_answered(uint64_t supervisor, SupervisorQuery::Kind kind,
                                                 int pid) {
  for (const SignalsBlocked blocked;; sleep_for(kMillisecond)) {
    const long sent = send_to_keeper(supervisor, {kind, pid});
    if (sent == -ECONNREFUSED) return std::nullopt;
    const Fd socket(sent);
    uint8_t answer = 0;
    if (socket.valid() && wait_readable(socket.get(), -1) &&
        sys(SYS_read, socket.get(), &answer, 1) == 1)
      return answer;
  }
}

bool is_job_intact(uint64_t supervisor) {
  const SignalsBlocked blocked;
  const long sent = send_to_keeper(supervisor, {SupervisorQuery::Kind::kIsIntact});
  // These errors mean that there is no keeper. Any other error, such as a lack of memory, proves
  // nothing.
  if (sent < 0) return sent == -ECONNREFUSED || sent == -EPIPE || sent == -ECONNRESET;
  const Fd socket(sent);
  uint8_t answer = 0;
  return wait_readable(socket.get(), kKeeperTimeout) &&
         (sys(SYS_read, socket.get(), &answer, 1) != 1 || answer == 1);
}

int killing_trigger(int wait_status, SignalSet triggers) {
  const int signal =
      WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status) - 128;
  return has_signal(triggers, signal) ? signal : 0;
}

Text warning_for(SupervisorQuery::Kind kind) {
  switch (kind) {
    case SupervisorQuery::Kind::kUsesClosedPipe:
      return "that the job has begun to use was a pipe to a process outside the job, and has been "
             "closed at that end since the restart; give the job a file instead";
    case SupervisorQuery::Kind::kAsksPeerCredentials:
      return "is a Unix socket from before the restart, so SO_PEERCRED names process 1 instead of "
             "its peer; connect again, or have the peer send SCM_CREDENTIALS";
    case SupervisorQuery::Kind::kSeesNewPid:
      return "the job has asked for its process id again, and the restart has changed that id. If "
             "the job names files by it or compares it, restart with --ids keep; --ids new ends "
             "this warning";
    case SupervisorQuery::Kind::kOpensOldTerminalName:
      return "the job has used a name under /dev/pts from before the restart, which may lead to "
             "another terminal now; have it call ptsname() again";
    case SupervisorQuery::Kind::kWatchesMessageQueue:
      return "the job uses mq_notify(), and may miss a notification, since ckpt can cancel a "
             "pending request; have it wait with poll() or mq_receive()";
    case SupervisorQuery::Kind::kAsksForIoUring:
      return "the job asks for an io_uring, which cannot be saved. ckpt run makes io_uring look "
             "absent, and cannot tell whether this program is right without it; turn io_uring off "
             "in the program";
    case SupervisorQuery::Kind::kCallInterrupted:
      return "a checkpoint has made a system call of the job fail with EINTR, because the job made "
             "it without libc's usual functions. If the job does not repeat such a call, it may "
             "have cut a wait short; have it use libc, or repeat the call";
    case SupervisorQuery::Kind::kCannotSetGroup:
      return "the job could not set a file's owner or group, because it has resumed in a user "
             "namespace, which knows only your own; put such files in a set-gid directory, or run "
             "chgrp after the job";
    case SupervisorQuery::Kind::kReadsSignalfdByStdio:
      return "is a signalfd that the job reads through stdio, so the job may see a trigger and act "
             "on it; use read(), or leave its signals out of --evict-on and --save-on";
    case SupervisorQuery::Kind::kTracedSignalfd:
      return "a static program of the job takes a trigger through a signalfd. If that signal is "
             "sent to all of the job's processes, the program may wake for it; send it only to the "
             "ckpt process, or choose other signals with --evict-on and --save-on";
    default:
      return {};
  }
}

}  // namespace cr
