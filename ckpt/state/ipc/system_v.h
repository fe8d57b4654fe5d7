// Finds and recreates System V IPC objects. Shared by the kinds for shared memory, semaphores and
// message queues.
#pragma once

#include "ckpt/state/kind/kind.h"
#include "ckpt/state/process/system_v_use.h"

namespace cr {

inline constexpr uint32_t kSegmentsKindId = 26;
inline constexpr uint32_t kSemaphoresKindId = 27;
inline constexpr uint32_t kQueuesKindId = 28;

struct IpcObject {
  int id = 0;
  int key = 0;
  uint32_t mode = 0;  // The permissions, and SHM_DEST for a segment that is marked for removal.
  uint64_t size = 0;  // The bytes in a segment or the semaphores in a set. 0 for a queue.

  template <class V>
  void fields(V& v) {
    v(1, "id", id);
    v(2, "key", key);
    v(3, "mode", mode);
    v(4, "size", size);
  }
};

// Returns a phrase for messages, such as "System V semaphore set 5".
String describe_ipc_object(IpcType type, int id);

// Returns the job's objects, sorted by id: those that it has asked for or attached, and those that
// one of its processes created or was the last to use.
Vector<IpcObject> find_ipc_objects(const CaptureContext& capture, IpcType type);

// Refuses the restart if the object could not get its old id.
Status check_ipc_id(IpcType type, const IpcObject& object, const RestoreContext& restore_context);

// Recreates the objects and returns their ids. Without a private IPC namespace, an object that the
// last run left behind is reused, and any other object gets a new id.
Result<Vector<int>> make_ipc_objects(IpcType type, std::span<const IpcObject> objects,
                                     const RestoreContext& restore_context);

// Calls make_ipc_objects() for records that have an `object` member.
template <class Item>
Result<Vector<int>> make_ipc_objects_of(IpcType type, const Vector<Item>& items,
                                        const RestoreContext& restore_context) {
  Vector<IpcObject> objects;
  for (const Item& item : items) objects.push_back(item.object);
  return make_ipc_objects(type, objects, restore_context);
}

// Returns the content of the segment behind a mapping with Backing::kSystemV, or kNoContent.
ContentId saved_segment_content(const Snapshot& snapshot, const Mapping& mapping);

// Attaches the segment behind a mapping with Backing::kSystemV at `address`, replacing whatever is
// mapped there. The loader later moves it to its final address. Runs in each restarted process.
Status attach_system_v(const RestoreContext& restore_context, const Mapping& mapping,
                       uint64_t address);

// Whether the job uses System V objects. Only a private IPC namespace can give them their old ids.
bool needs_private_ipc(const Snapshot& snapshot);

}  // namespace cr
