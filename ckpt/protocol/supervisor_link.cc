#include "ckpt/protocol/supervisor_link.h"

#include <sys/wait.h>

#include "ckpt/job/inheritance.h"
#include "ckpt/record/encoding.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/clock.h"

namespace cr {
namespace {

constexpr int64_t kKeeperTimeout = 5 * kSecond;  // The keeper may have been stopped.

long send_query(int socket, SupervisorQuery query) {
  return sys_retry(SYS_sendto, socket, &query, sizeof query, MSG_NOSIGNAL, nullptr, 0);
}

Result<Channel> ask_supervisor(uint64_t supervisor, SupervisorQuery::Kind kind) {
  CR_ASSIGN(Channel channel, Channel::connect(supervisor));
  CR_TRY(check(send_query(channel.fd(), {kind}), "cannot reach the job's supervisor"));
  return channel;
}

// This avoids Channel, whose errors allocate. The result is not valid if the keeper is out of
// reach.
Fd send_to_keeper(uint64_t supervisor, SupervisorQuery query) {
  if (supervisor == 0) return {};
  Fd socket(sys(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const SocketName name(keeper_socket(supervisor));
  if (sys(SYS_connect, socket.get(), &name.address, name.size) < 0) return {};
  return send_query(socket.get(), query) < 0 ? Fd() : std::move(socket);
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

// The keeper reads its connections in order, so this need not wait for it. Signals are blocked so
// that no checkpoint finds the socket.
void tell_keeper(uint64_t supervisor, SupervisorQuery::Kind kind, int pid) {
  const SignalsBlocked blocked;
  send_to_keeper(supervisor, {kind, pid});
}

std::optional<uint8_t> ask_keeper(uint64_t supervisor, SupervisorQuery::Kind kind, int pid) {
  const SignalsBlocked blocked;
  const Fd socket = send_to_keeper(supervisor, {kind, pid});
  uint8_t answer = 0;
  if (!socket.valid() || !wait_readable(socket.get(), kKeeperTimeout) ||
      sys(SYS_read, socket.get(), &answer, 1) != 1) {
    return std::nullopt;
  }
  return answer;
}

bool is_job_intact(uint64_t supervisor) {
  const SignalsBlocked blocked;
  const Fd socket = send_to_keeper(supervisor, {SupervisorQuery::Kind::kIsIntact});
  if (!socket.valid()) return true;
  uint8_t answer = 0;
  return wait_readable(socket.get(), kKeeperTimeout) &&
         (sys(SYS_read, socket.get(), &answer, 1) != 1 || answer == 1);
}

int killing_trigger(int wait_status, SignalSet triggers) {
  const int signal =
      WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status) - 128;
  return has_signal(triggers, signal) ? signal : 0;
}

Text descriptor_warning(SupervisorQuery::Kind kind) {
  switch (kind) {
    case SupervisorQuery::Kind::kUsesClosedPipe:
      return "that the job has begun to use was a pipe to a process outside the job, and has been "
             "closed at that end since the restart; give the job a file instead";
    case SupervisorQuery::Kind::kAsksPeerCredentials:
      return "is a Unix socket from before the restart, so SO_PEERCRED names process 1 instead of "
             "its peer; connect again, or have the peer send SCM_CREDENTIALS";
    default:
      return "is a signalfd that the job reads through stdio, so the job may see a trigger and act "
             "on it; use read(), or leave its signals out of --evict-on and --save-on";
  }
}

}  // namespace cr
