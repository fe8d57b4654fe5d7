#include "restart/memory/x86_64/outer_frames.h"

#include <ucontext.h>

#include <algorithm>

#include "ckpt/state/cpu/x86_64/cpu_frame.h"
#include "restart/memory/load_struct.h"

namespace cr {
namespace {

// Limits the search, because a stack may lie inside a heap, whose end is far beyond the stack's.
constexpr uint64_t kDeepestHandler = 8 * kMiB;
constexpr size_t kMaxStacks = 4;
constexpr uint64_t kFrameAlignment = 16;

// The part of ucontext_t that the kernel and libc agree on.
struct FrameStart {
  uint64_t flags;
  uint64_t link;
  stack_t alternate_stack;
  mcontext_t machine;

  uint64_t stack_pointer() const { return machine.gregs[REG_RSP]; }
};
static_assert(offsetof(FrameStart, machine) == offsetof(ucontext_t, uc_mcontext));

std::optional<FrameStart> recognise_frame(ByteView bytes, StagedMemory memory) {
  constexpr uint64_t kFlags = 7;  // UC_FP_XSTATE, if there is XSAVE, and the two that concern SS.
  constexpr uint16_t kUserCodeSegment = 0x33;
  if ((load_struct<uint64_t>(bytes).value_or(0) | 1) != kFlags) return std::nullopt;
  const auto frame = load_struct<FrameStart>(bytes);
  if (!frame || frame->link != 0 ||
      static_cast<uint16_t>(frame->machine.gregs[REG_CSGSFS]) != kUserCodeSegment) {
    return std::nullopt;
  }
  const uint64_t state = reinterpret_cast<uint64_t>(frame->machine.fpregs);
  const auto legacy = load_struct<LegacyArea>(memory(state));
  const bool has_xsave = (frame->flags & 1) != 0;
  if (state % kFrameAlignment != 0 || !legacy ||
      (has_xsave && legacy->sizes.magic != FrameSizeWords::kMagic))
    return std::nullopt;
  return frame;
}

}  // namespace

Vector<uint64_t> find_outer_frames(uint64_t frame, StagedMemory memory) {
  const auto innermost = load_struct<FrameStart>(memory(frame));
  if (!innermost) return {};
  Vector<uint64_t> found;
  Vector<Range> stacks;
  const auto follow = [&](uint64_t stack_pointer) {
    const uint64_t start = round_down(stack_pointer, kFrameAlignment);
    const bool known =
        std::ranges::any_of(stacks, [&](Range stack) { return stack.contains(start); });
    if (known || stacks.size() == kMaxStacks) return;
    stacks.push_back({start, start + std::min(memory(start).size(), kDeepestHandler)});
  };

  follow(innermost->stack_pointer());
  // A frame on the alternate signal stack leads to the ordinary stack, so `stacks` grows in the
  // loop.
  for (size_t i = 0; i < stacks.size(); i++) {
    const Range stack = stacks[i];
    const ByteView bytes = memory(stack.start);
    for (uint64_t offset = 0; offset < stack.size(); offset += kFrameAlignment) {
      const auto outer = recognise_frame(bytes.subspan(offset), memory);
      if (!outer) continue;
      found.push_back(stack.start + offset);
      follow(outer->stack_pointer());
    }
  }
  return found;
}

}  // namespace cr
