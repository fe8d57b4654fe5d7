// Wrappers that note the ids of the System V IPC objects that the job gets. These objects belong to
// no process, so a checkpoint could not otherwise tell which are the job's.
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

#include "ckpt/state/process/system_v_use.h"
#include "runtime/core/wrapped_function.h"

namespace cr {
namespace {

int noted(IpcType type, int id) {
  note_system_v_id(type, id);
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
