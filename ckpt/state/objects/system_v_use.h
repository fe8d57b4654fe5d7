// The kernel does not say which System V objects a process has ids of, so each process notes them.
#pragma once

#include "ckpt/sys/containers.h"

namespace cr {

enum class IpcType : uint8_t { kMemory = 0, kSemaphores = 1, kQueue = 2 };

// What SEM_UNDO adds to a semaphore when the process ends.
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

// For the wrappers of shmget(), semget() and msgget(). Takes no lock and no allocator.
void note_system_v_id(IpcType type, int id);

// Runs in the stopped process itself, or in a task cloned with CLONE_VM and CLONE_SYSVSEM.
Vector<SystemVUse> capture_system_v_use();

}  // namespace cr
