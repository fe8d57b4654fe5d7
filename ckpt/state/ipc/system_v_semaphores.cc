// Saves and restores System V semaphore sets, including each process's SEM_UNDO adjustments.
#include <sys/sem.h>

#include "ckpt/state/ipc/system_v.h"

namespace cr {
namespace {

constexpr IpcType kType = IpcType::kSemaphores;

struct SemaphoreSet {
  IpcObject object;
  Vector<uint16_t> values;
  // sem_otime is set. Programs wait for that as a sign that the set is initialised.
  bool operated = false;

  template <class V>
  void fields(V& v) {
    v(1, "object", object);
    v(2, "values", values);
    v(3, "operated", operated);
  }
};

// Sets the calling process's SEM_UNDO adjustment without changing the semaphore's value.
long adjust(int id, SemaphoreUndo undo) {
  const auto amount =
      static_cast<int16_t>(undo.adjustment < 0 ? -undo.adjustment : undo.adjustment);
  sembuf steps[] = {{undo.index, amount, IPC_NOWAIT},
                    {undo.index, static_cast<int16_t>(-amount), IPC_NOWAIT}};
  steps[undo.adjustment < 0 ? 0 : 1].sem_flg |= SEM_UNDO;
  return sys(SYS_semop, id, steps, 2);
}

// Sets sem_otime with a pair of operations that cancel out.
void set_operation_time(int id, uint16_t first_value) {
  const auto value = static_cast<int16_t>(first_value);
  sembuf steps[] = {{0, static_cast<int16_t>(-value), IPC_NOWAIT}, {0, value, IPC_NOWAIT}};
  sys(SYS_semop, id, steps, 2);
}

struct Semaphores : WithoutFiles {
  using Record = ListRecord<SemaphoreSet, "sets">;

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> /*files*/) {
    Record record;
    for (const IpcObject& object : find_ipc_objects(capture, kType)) {
      SemaphoreSet set{object, Vector<uint16_t>(object.size)};
      semid_ds status{};
      sys(SYS_semctl, object.id, 0, IPC_STAT, &status);
      set.operated = status.sem_otime != 0;
      CR_TRY(cr::check(sys(SYS_semctl, object.id, 0, GETALL, set.values.data()), "cannot read ",
                       describe_ipc_object(kType, object.id)));
      record.items.push_back(std::move(set));
    }
    return record;
  }

  static Status check(const Record& record, const RestoreContext& restore_context) {
    for (const SemaphoreSet& set : record.items) {
      if (set.values.empty() || set.values.size() != set.object.size) {
        return failure("the image is damaged: ", describe_ipc_object(kType, set.object.id),
                       " has the wrong number of values");
      }
      CR_TRY(check_ipc_id(kType, set.object, restore_context));
    }
    return {};
  }

  static Status restore(const Record& record, ReopenedFiles& reopened) {
    CR_TRY(make_ipc_objects_of(kType, record.items, reopened.restore_context));
    for (const SemaphoreSet& set : record.items) {
      CR_TRY(cr::check(sys(SYS_semctl, set.object.id, 0, SETALL, set.values.data()), "cannot set ",
                       describe_ipc_object(kType, set.object.id)));
      if (set.operated) set_operation_time(set.object.id, set.values[0]);
    }
    return {};
  }

  static Status finish(const Record& /*record*/, const RestoreContext& /*restore_context*/,
                       const Process& process) {
    for (const SystemVUse& use : process.system_v) {
      for (const SemaphoreUndo undo : use.undo) {
        CR_TRY(cr::check(adjust(use.id, undo), "cannot restore SEM_UNDO on ",
                         describe_ipc_object(kType, use.id)));
      }
    }
    return {};
  }
};

}  // namespace

extern const Kind kSemaphoresKind = make_kind<Semaphores>(kSemaphoresKindId, "System V semaphores");

}  // namespace cr
