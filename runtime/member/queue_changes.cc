#include "runtime/member/queue_changes.h"

#include "ckpt/state/sockets/unix/unix.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/log.h"
#include "runtime/core/job.h"
#include "runtime/core/job_log.h"

namespace cr {

Status replace_own_socket(const Message& message) {
  CR_ASSIGN(NewSocket request, decode<NewSocket>(message.body));
  if (message.descriptors.empty()) return failure("the saver sent no socket");
  const int socket = message.descriptors[0].get();
  // A second descriptor is the listener's socket file, whose path may be too long for an address.
  if (message.descriptors.size() > 1) {
    request.connect_to = unix_address(cat("/proc/thread-self/fd/", message.descriptors[1].get()));
  }
  if (!request.connect_to.empty()) {
    // The bytes that the old socket had sent are out of it by now, so a failure here ends the job.
    CR_TRY(check(retry_during_shortage([&] { return connect_to(socket, request.connect_to); }),
                 "cannot connect a Unix socket again"));
  }
  const int flags = sys(SYS_fcntl, request.number, F_GETFD) == FD_CLOEXEC ? O_CLOEXEC : 0;
  return check(sys(SYS_dup3, socket, request.number, flags), "cannot replace descriptor ",
               request.number);
}

void end_job_with_lost_data() {
  const int leader = job.membership.leader;
  if (job.pid == leader) {
    run_with_job_log([] {
      log_problem("", cat("a checkpoint was cut short while it held data from the job's sockets, "
                          "terminals or message queues",
                          job.membership.spans_nodes ? ", or was committing an eviction" : "",
                          ", so the job ends here. Its previous image, if "
                          "any, is intact; run the same command to go on from there"));
    });
  } else {
    // The leader has normally lost the saver too. This leaves it the time to say so.
    sleep_for(kSecond);
  }
  sys(SYS_kill, leader, SIGKILL);
  sys(SYS_kill, own_pid(), SIGKILL);
  exit_process(kExitFailed);
}

}  // namespace cr
