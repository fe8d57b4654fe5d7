// Tracks which System V IPC ids a process holds, and its SEM_UNDO adjustments. The kernel reports
// neither.
#pragma once

#include "ckpt/base/containers.h"

namespace cr {

enum class IpcType : uint8_t { kMemory = 0, kSemaphores = 1, kQueue = 2 };
inline constexpr size_t kIpcTypes = 3;
inline constexpr int kIpcSlots = 32768;  // The size of the kernel's table for each type.

// The amount that SEM_UNDO adds to a semaphore when the process exits.
struct SemaphoreUndo {
  uint16_t index = 0;
  int16_t adjustment = 0;

  template <class V>
  void fields(V& v) {
    v(1, "index", index);
    v(2, "adjustment", adjustment);
  }
};

struct SystemVUse {
  IpcType type = IpcType::kMemory;
  int id = 0;
  Vector<SemaphoreUndo> undo;

  template <class V>
  void fields(V& v) {
    v(1, "type", type);
    v(2, "id", id);
    v(3, "undo", undo);
  }
};

// Called by the wrappers of shmget(), semget() and msgget(). Takes no lock and allocates nothing.
// Returns true if the id is new to this process.
bool note_system_v_id(IpcType type, int id);

// Must run in the stopped process itself, or in a task cloned with CLONE_VM and CLONE_SYSVSEM.
Vector<SystemVUse> capture_system_v_use();

}  // namespace cr
