#include "ckpt/state/ipc/system_v.h"

#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

#include <algorithm>

#include "ckpt/base/sort_unique.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

struct IpcStatus {
  IpcObject object;
  int users[2] = {};       // The ids of the processes that created the object or used it last.
  int64_t changed_at = 0;  // In seconds since 1970.
};

long ipc_control(IpcType type, int id, int command, void* argument) {
  if (type == IpcType::kSemaphores) return sys(SYS_semctl, id, 0, command, argument);
  return sys(type == IpcType::kMemory ? SYS_shmctl : SYS_msgctl, id, command, argument);
}

long create(IpcType type, const IpcObject& object) {
  const int flags = IPC_CREAT | IPC_EXCL | static_cast<int>(object.mode & 0777) | 0600;
  if (type == IpcType::kQueue) return sys(SYS_msgget, object.key, flags);
  if (type == IpcType::kSemaphores) return sys(SYS_semget, object.key, object.size, flags);
  return sys(SYS_shmget, object.key, object.size, flags | SHM_NORESERVE);
}

void destroy(IpcType type, long id) { ipc_control(type, static_cast<int>(id), IPC_RMID, nullptr); }

std::optional<IpcStatus> read_status(IpcType type, int id) {
  union {
    ipc_perm permissions;
    shmid_ds memory;
    semid_ds set;
    msqid_ds queue;
  } raw{};
  if (ipc_control(type, id, IPC_STAT, &raw) < 0) return {};
  IpcStatus status{{id, raw.permissions.__key, raw.permissions.mode}};
  if (type == IpcType::kMemory) {
    status.object.size = raw.memory.shm_segsz;
    status.users[0] = raw.memory.shm_cpid;
    status.changed_at = raw.memory.shm_ctime;
  } else if (type == IpcType::kSemaphores) {
    status.object.size = raw.set.sem_nsems;
    status.users[0] = static_cast<int>(ipc_control(type, id, GETPID, nullptr));
    status.changed_at = std::max(raw.set.sem_ctime, raw.set.sem_otime);
  } else {
    status.users[0] = raw.queue.msg_lspid;
    status.users[1] = raw.queue.msg_lrpid;
    status.changed_at = std::max(raw.queue.msg_stime, raw.queue.msg_rtime);
  }
  return status;
}

Text short_name(IpcType type) {
  return type == IpcType::kMemory ? "shm" : type == IpcType::kSemaphores ? "sem" : "msg";
}

Vector<int> list_ids(IpcType type) {
  Vector<int> ids;
  const String table = read_file(cat("/proc/sysvipc/", short_name(type))).value_or({});
  for (Text rest = table; !rest.empty();) {
    Text line = take_until(rest, '\n');
    take_word(line);
    if (const auto id = parse_unsigned(take_word(line))) ids.push_back(static_cast<int>(*id));
  }
  return ids;
}

Vector<int> ids_held(const Snapshot& snapshot, IpcType type) {
  Vector<int> ids;
  for (const Process& process : snapshot.processes) {
    for (const SystemVUse& use : process.system_v) {
      if (use.type == type) ids.push_back(use.id);
    }
    if (type != IpcType::kMemory) continue;
    for (const Mapping& mapping : process.mappings) {
      if (mapping.backing == Backing::kSystemV) ids.push_back(static_cast<int>(mapping.inode));
    }
  }
  return ids;
}

bool used_by_job(const IpcStatus& status, const Snapshot& snapshot) {
  // In an object that is older than the job, the process id is that of an earlier process.
  if (status.changed_at < snapshot.context.origin.started_at / kSecond) return false;
  // An object that a restart has recreated shows the id of the job's init process.
  if (snapshot.context.restart_count > 0 && status.users[0] == 1) return true;
  return std::ranges::any_of(snapshot.processes, [&](const Process& process) {
    return process.pid == status.users[0] || process.pid == status.users[1];
  });
}

bool still_exists(IpcType type, const IpcObject& object, const RestoreContext& restore_context) {
  const auto status = read_status(type, object.id);
  // On another host, an object with the same id belongs to some other program.
  return status && status->object.key == object.key && status->object.size == object.size &&
         (object.mode & SHM_DEST) == 0 &&
         trim(read_file("/proc/sys/kernel/hostname").value_or({})) ==
             restore_context.snapshot.host.name;
}

// Creates objects with chosen ids in a private IPC namespace. The ids must be in rising order.
class IpcIdAllocator {
 public:
  explicit IpcIdAllocator(IpcType type) : type_(type) {}
  IpcIdAllocator(const IpcIdAllocator&) = delete;
  IpcIdAllocator& operator=(const IpcIdAllocator&) = delete;
  ~IpcIdAllocator() {
    for (const long id : fillers_) destroy(type_, id);
  }

  long make(const IpcObject& object) {
    const String next_id = cat("/proc/sys/kernel/", short_name(type_), "_next_id");
    if (!forced("no-ipc-next-id") && write_file(next_id, cat(object.id)).ok()) {
      return create(type_, object);
    }
    fill_slots_below(object.id);
    long id = create(type_, object);
    for (; id >= 0 && id < object.id; id = create(type_, object)) destroy(type_, id);
    taken_.push_back(id);
    return id;
  }

 private:
  // The kernel gives a new object a free slot, and counts the id's upper bits upward. So this
  // occupies all lower slots with filler objects, which forces the wanted slot.
  void fill_slots_below(long wanted) {
    const long slot = wanted % kIpcSlots;
    std::erase_if(fillers_, [&](long id) {
      if (id % kIpcSlots == slot) destroy(type_, id);
      return id % kIpcSlots == slot;
    });
    const auto is_below = [&](long id) { return id % kIpcSlots < slot; };
    long missing =
        slot - std::ranges::count_if(fillers_, is_below) - std::ranges::count_if(taken_, is_below);
    while (missing > 0) {
      const long id = create(type_, {.size = 1});
      if (id < 0) return;
      if (is_below(id)) {
        fillers_.push_back(id);
        missing--;
      } else {
        destroy(type_, id);
      }
      if (id >= wanted) return;
    }
  }

  IpcType type_;
  Vector<long> fillers_;
  Vector<long> taken_;
};

}  // namespace

String describe_ipc_object(IpcType type, int id) {
  constexpr Text kNames[] = {"shared memory segment", "semaphore set", "message queue"};
  return cat("System V ", kNames[static_cast<size_t>(type)], " ", id);
}

Vector<IpcObject> find_ipc_objects(const CaptureContext& capture, IpcType type) {
  Vector<int> held = ids_held(capture.snapshot, type);
  std::ranges::sort(held);
  Vector<int> ids = list_ids(type);
  ids.insert(ids.end(), held.begin(), held.end());
  sort_and_deduplicate(ids);

  Vector<IpcObject> objects;
  for (const int id : ids) {
    const auto status = read_status(type, id);
    if (!status) continue;
    if (std::ranges::binary_search(held, id) || used_by_job(*status, capture.snapshot)) {
      objects.push_back(status->object);
    }
  }
  return objects;
}

Status check_ipc_id(IpcType type, const IpcObject& object, const RestoreContext& restore_context) {
  if (restore_context.has_namespaces() || still_exists(type, object, restore_context)) return {};
  return wrong_host("the job's ", describe_ipc_object(type, object.id),
                    " is gone, and only a private namespace can give its id back; restart with "
                    "--ids keep on a host that allows user namespaces");
}

Result<Vector<int>> make_ipc_objects(IpcType type, std::span<const IpcObject> objects,
                                     const RestoreContext& restore_context) {
  Vector<int> ids;
  IpcIdAllocator steering(type);
  for (const IpcObject& object : objects) {
    long id = object.id;
    if (restore_context.has_namespaces()) {
      id = steering.make(object);
    } else if (!still_exists(type, object, restore_context)) {
      id = create(type, object);
    }
    if (id == -EEXIST) {
      return wrong_host("another program has the key of the job's ",
                        describe_ipc_object(type, object.id),
                        "; restart with --ids keep, or remove it with ipcrm");
    }
    CR_TRY(check(id, "cannot make ", describe_ipc_object(type, object.id), " again"));
    if (restore_context.has_namespaces() && id != object.id) {
      return wrong_host("this kernel cannot give ", describe_ipc_object(type, object.id),
                        " its id back");
    }
    if ((object.mode & 0600) != 0600)
      log_warning(describe_ipc_object(type, object.id), " now lets its owner read and write");
    ids.push_back(static_cast<int>(id));
  }
  return ids;
}

bool needs_private_ipc(const Snapshot& snapshot) {
  return std::ranges::any_of(snapshot.kinds, [](const KindState& state) {
    return state.kind == kSegmentsKindId || state.kind == kSemaphoresKindId ||
           state.kind == kQueuesKindId;
  });
}

}  // namespace cr
