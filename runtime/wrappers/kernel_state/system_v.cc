// Wrappers that note the ids of the System V IPC objects that the job gets. These objects belong to
// no process, so a checkpoint could not otherwise tell which are the job's.
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/state/process/system_v_use.h"
#include "runtime/core/wrapped_function.h"

namespace cr {
namespace {

int noted(IpcType type, int id) {
  constexpr auto kFirst = static_cast<uint32_t>(SupervisorQuery::Kind::kGotSystemVMemory);
  const auto kind = static_cast<SupervisorQuery::Kind>(kFirst + static_cast<uint32_t>(type));
  // The keeper remembers the id in case this process has exited by the next checkpoint.
  if (note_system_v_id(type, id)) tell_keeper(job.membership.supervisor, kind, id);
  return id;
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER int shmget(key_t key, size_t size, int flags) {
  return noted(IpcType::kMemory, CR_NEXT(shmget)(key, size, flags));
}

CR_WRAPPER int semget(key_t key, int count, int flags) {
  return noted(IpcType::kSemaphores, CR_NEXT(semget)(key, count, flags));
}

CR_WRAPPER int msgget(key_t key, int flags) {
  return noted(IpcType::kQueue, CR_NEXT(msgget)(key, flags));
}
