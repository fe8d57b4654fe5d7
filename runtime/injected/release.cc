#include "runtime/injected/release.h"

#include <sys/prctl.h>

#include "ckpt/protocol/supervisor_link.h"
#include "runtime/core/job.h"
#include "runtime/files/journal_mapping.h"
#include "runtime/requests/requests.h"

namespace cr {
namespace {

long marker = -1;

}  // namespace

void set_own_marker(long address) { marker = address; }

void leave_job() {
  char name[16] = {};
  sys(SYS_prctl, PR_GET_NAME, name);
  note_unobserved_program(name);
  tell_keeper(job.membership.supervisor, SupervisorQuery::Kind::kUnprotected, own_pid());
  if (own_pid() != job.pid) return;  // The rest belongs to the parent of this child of vfork().
  if (marker >= 0) sys(SYS_munmap, std::exchange(marker, -1), kPageSize);
  if (request_timer() >= 0) sys(SYS_timer_delete, request_timer());
}

}  // namespace cr
