#include "restart/memory/x86_64/frames.h"

#include <ucontext.h>

#include <algorithm>
#include <cstring>

#include "ckpt/sys/forced.h"
#include "restart/memory/x86_64/outer_frames.h"

namespace cr {
namespace {

constexpr uint64_t kStateAlignment = 64;
constexpr size_t kStatePointerOffset = offsetof(ucontext_t, uc_mcontext.fpregs);

// Collects converted vector states. install() copies them into the staging area, and points their
// signal frames at the copies.
class Conversions {
 public:
  Conversions(Staging& staging, const Cpu& saved, const VectorLayout& layout)
      : staging_(staging), saved_(saved), layout_(layout) {}

  // With `may_drop`, registers that this CPU lacks are left out even if the thread was using them.
  Status add(uint64_t frame, bool may_drop) {
    const std::span<uint8_t> pointer = staging_.memory_at(frame + kStatePointerOffset);
    uint64_t address = 0;
    if (pointer.size() >= sizeof address) std::memcpy(&address, pointer.data(), sizeof address);
    if (address == 0) {
      return wrong_host(
          "a thread's stack is in shared memory, so its registers cannot be converted "
          "for this CPU; resume on a host like ",
          quote(saved_.model));
    }
    CR_ASSIGN(const Bytes state,
              convert_vector_state(saved_.layout, layout_, staging_.memory_at(address), may_drop));
    pointers_.emplace_back(pointer.data(), states_.size());
    states_.insert(states_.end(), state.begin(), state.end());
    states_.resize(round_up(states_.size(), kStateAlignment));
    return {};
  }

  Result<Range> install() {
    if (states_.empty()) return Range{};
    CR_ASSIGN(const Range place, staging_.area.map(states_.size()));
    std::memcpy(pointer_to(place.start), states_.data(), states_.size());
    for (const auto& [pointer, offset] : pointers_) {
      const uint64_t address = place.start + offset;
      std::memcpy(pointer, &address, sizeof address);
    }
    return place;
  }

 private:
  Staging& staging_;
  const Cpu& saved_;
  const VectorLayout& layout_;
  Bytes states_;
  Vector<std::pair<uint8_t*, uint64_t>> pointers_;
};

// Lists the signal frames of the job's own handlers, each once; see outer_frames.h. Duplicates
// arise because the search runs past the end of a stack that shares its mapping with other stacks.
Vector<uint64_t> list_outer_frames(const Process& process, StagedMemory memory) {
  Vector<uint64_t> frames;
  Vector<uint64_t> innermost;
  for (const Thread& thread : process.threads) {
    const Vector<uint64_t> found = find_outer_frames(thread.frame, memory);
    frames.insert(frames.end(), found.begin(), found.end());
    innermost.push_back(thread.frame);
  }
  std::ranges::sort(frames);
  std::ranges::sort(innermost);
  frames.erase(std::unique(frames.begin(), frames.end()), frames.end());
  std::erase_if(frames,
                [&](uint64_t frame) { return std::ranges::binary_search(innermost, frame); });
  return frames;
}

}  // namespace

Status adapt_frames(Staging& staging, const RestoreContext& restore_context,
                    const Process& process) {
  const Cpu& saved = restore_context.snapshot.host.cpu;
  if (!vector_layout_differs(saved) && !forced("convert-vector-state")) return {};
  const VectorLayout layout = host_vector_layout();
  const auto memory = [&](uint64_t address) { return staging.memory_at(address); };
  for (const StagedMapping& staged : staging.mappings) {
    if (!is_dynamic_linker_code(*staged.saved)) continue;
    // Staging::memory_at() will not do for the code, which may be mapped from this host's file.
    const ByteView code(pointer_to(staged.address), staged.saved->range.size());
    if (widen_lazy_binding(staged.saved->range.start, code, memory, layout) ||
        restore_context.context.settings.allow.cpu)
      continue;
    return Error{.message = cat("ckpt does not know how ", quote(staged.saved->name),
                                " saves vector registers, and this CPU has other registers than "
                                "the last; resume on the same kind of CPU, or use a newer ckpt"),
                 .exit_status = kExitWrongHost};
  }

  Conversions innermost(staging, saved, layout);
  for (const Thread& thread : process.threads) {
    CR_TRY(innermost.add(thread.frame, restore_context.context.settings.allow.cpu));
  }
  Conversions outer(staging, saved, layout);
  for (const uint64_t frame : list_outer_frames(process, memory)) {
    // A stale frame from a handler that has returned may hold anything, so errors are ignored.
    ignore(outer.add(frame, true));
  }
  CR_ASSIGN(staging.vector_states, innermost.install());
  return outer.install();  // Never freed, since a handler may take any time to return.
}

}  // namespace cr
