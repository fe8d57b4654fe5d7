#include "ckpt/state/process/system_v_use.h"

#include <sys/sem.h>

#include <atomic>
#include <utility>

#include "ckpt/sys/syscall.h"

namespace cr {
namespace {

// One bit for each slot of the kernel's table. An id is its slot plus a multiple of the table's
// size.
std::atomic<uint64_t> noted_slots[kIpcTypes][kIpcSlots / 64];
// The id that was last noted in each slot. The slot may hold another program's object by now.
int noted_ids[kIpcTypes][kIpcSlots];

// Whether the process's SEM_UNDO adjustment can fall by `amount` and stay within its range. The
// kernel reveals the adjustment only through that range check. The last operation always fails, so
// nothing is changed.
bool adjustment_can_fall(int id, uint16_t index, int amount) {
  constexpr int kParts = 8;  // The amount is split, because the semaphore's value has a limit too.
  sembuf steps[2 * kParts + 2];
  size_t count = 0;
  for (int parts = kParts; parts > 0 && amount > 0; parts--) {
    const auto part = static_cast<int16_t>((amount + parts - 1) / parts);
    steps[count++] = {index, part, SEM_UNDO | IPC_NOWAIT};
    steps[count++] = {index, static_cast<int16_t>(-part), IPC_NOWAIT};
    amount -= part;
  }
  steps[count++] = {index, 1, IPC_NOWAIT};
  steps[count++] = {index, 0, IPC_NOWAIT};
  return sys(SYS_semop, id, steps, count) == -EAGAIN;
}

// Finds the process's SEM_UNDO adjustment by a binary search for how far it can fall.
int16_t find_adjustment(int id, uint16_t index) {
  constexpr int kRoomAtZero = -INT16_MIN;
  if (adjustment_can_fall(id, index, kRoomAtZero) &&
      !adjustment_can_fall(id, index, kRoomAtZero + 1)) {
    return 0;
  }
  int room = 0;
  for (int bit = kRoomAtZero; bit > 0; bit /= 2) {
    if (adjustment_can_fall(id, index, room + bit)) room += bit;
  }
  // If the adjustment cannot fall at all, then the set is read-only for this user, or the
  // semaphore's value is near its limit.
  return static_cast<int16_t>(room == 0 ? 0 : room - kRoomAtZero);
}

Vector<SemaphoreUndo> find_undo(int id) {
  Vector<SemaphoreUndo> undo;
  semid_ds status{};
  if (sys(SYS_semctl, id, 0, IPC_STAT, &status) < 0 || status.sem_otime == 0) return undo;
  for (size_t i = 0; i < status.sem_nsems; i++) {
    const auto index = static_cast<uint16_t>(i);
    const int16_t adjustment = find_adjustment(id, index);
    if (adjustment != 0) undo.push_back({index, adjustment});
  }
  return undo;
}

}  // namespace

bool note_system_v_id(IpcType type, int id) {
  if (id < 0) return false;
  const auto row = static_cast<size_t>(type);
  const int slot = id % kIpcSlots;
  const uint64_t bit = uint64_t{1} << slot % 64;
  const bool has_changed = std::exchange(noted_ids[row][slot], id) != id;
  return (noted_slots[row][slot / 64].fetch_or(bit) & bit) == 0 || has_changed;
}

Vector<SystemVUse> capture_system_v_use() {
  Vector<SystemVUse> uses;
  for (size_t row = 0; row < kIpcTypes; row++) {
    for (int word = 0; word < kIpcSlots / 64; word++) {
      for (uint64_t bits = noted_slots[row][word]; bits != 0; bits &= bits - 1) {
        SystemVUse& use = uses.emplace_back();
        use.type = static_cast<IpcType>(row);
        use.id = noted_ids[row][word * 64 + __builtin_ctzll(bits)];
        if (use.type == IpcType::kSemaphores) use.undo = find_undo(use.id);
      }
    }
  }
  return uses;
}

}  // namespace cr
