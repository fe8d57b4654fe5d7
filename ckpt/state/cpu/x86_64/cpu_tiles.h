// Prepares a restarted thread for AMX tile registers. A process must ask the kernel for permission
// to use them, and the kernel makes room for them only when a thread first uses them. This header
// is freestanding, so that the loader can use it.
#pragma once

#include "ckpt/state/cpu/x86_64/cpu_frame.h"
#include "ckpt/state/cpu/x86_64/cpuid.h"
#include "ckpt/sys/syscall.h"

namespace cr {

inline bool may_use_tiles() {
  constexpr int kGetPermission = 0x1022;  // ARCH_GET_XCOMP_PERM
  uint64_t permitted = 0;
  return sys(SYS_arch_prctl, kGetPermission, &permitted) == 0 && (permitted & kTileDataState) != 0;
}

// Asks for permission to use tiles, on behalf of the whole process. Returns the result of the
// system call.
inline long ask_for_tiles() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  return sys(SYS_arch_prctl, kRequestPermission, __builtin_ctzll(kTileDataState));
}

// Uses a tile if the frame has tile data, so that the kernel makes room for it. A new thread calls
// this before it returns through a saved frame. Without that room, rt_sigreturn would drop every
// register beyond SSE.
inline void make_room_for_vector_state(const void* fpregs) {
  const FrameSizeWords& sizes = static_cast<const LegacyArea*>(fpregs)->sizes;
  if (sizes.magic != FrameSizeWords::kMagic || (sizes.components & kTileDataState) == 0) return;
  if (ask_for_tiles() < 0) return;
  // Palette 1, with a first tile of one row of four bytes.
  struct TileConfig {
    uint8_t palette[16];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  };
  alignas(64) static constexpr TileConfig kConfig{{1}, {4}, {1}};
  // The instructions are given as bytes for assemblers that do not know AMX.
  asm volatile(
      ".byte 0xc4, 0xe2, 0x78, 0x49, 0x00\n"  // ldtilecfg (%rax)
      ".byte 0xc4, 0xe2, 0x7b, 0x49, 0xc0\n"  // tilezero %tmm0
      :
      : "a"(&kConfig)
      : "memory");
}

}  // namespace cr
