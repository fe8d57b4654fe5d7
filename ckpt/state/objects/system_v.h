// What System V memory, semaphores and message queues have in common.
#pragma once

#include "ckpt/state/kind.h"
#include "ckpt/state/objects/system_v_use.h"

namespace cr {

inline constexpr size_t kIpcTypes = 3;
inline constexpr int kIpcSlots = 32768;

inline constexpr uint32_t kSegmentsKindId = 26;
inline constexpr uint32_t kSemaphoresKindId = 27;
inline constexpr uint32_t kQueuesKindId = 28;

struct IpcObject {
  int id = 0;
  int key = 0;
  uint32_t mode = 0;
  uint64_t size = 0;  // Bytes of a segment, semaphores in a set, or 0.

  template <class V>
  void fields(V& v) {
    v(1, "id", id);
    v(2, "key", key);
    v(3, "mode", mode);
    v(4, "size", size);
  }
};

// "System V semaphore set 5"
String name_ipc(IpcType type, int id);

// The objects that the job has asked for or attached, and those that one of its processes made or
// was the last to use, in order of id.
Vector<IpcObject> find_ipc_objects(const Capture& capture, IpcType type);

// Refuses an object that could not get its id back.
Status check_ipc_id(IpcType type, const IpcObject& object, const Restoration& restoration);

// Makes the objects again and returns their ids. Outside a private namespace, an object that the
// last run left behind is taken over, and any other gets a new id.
Result<Vector<int>> make_ipc_objects(IpcType type, std::span<const IpcObject> objects,
                                     const Restoration& restoration);

// The same for records that have an `object`.
template <class Item>
Result<Vector<int>> make_ipc_objects_of(IpcType type, const Vector<Item>& items,
                                        const Restoration& restoration) {
  Vector<IpcObject> objects;
  for (const Item& item : items) objects.push_back(item.object);
  return make_ipc_objects(type, objects, restoration);
}

// The content of the segment behind a mapping with Backing::kSystemV, if the image has it.
ContentId saved_segment_content(const Snapshot& snapshot, const Mapping& mapping);

// The part of a kind that has no descriptors.
struct WithoutFiles {
  static bool claims(const LiveFile& /*file*/) { return false; }
};

}  // namespace cr
