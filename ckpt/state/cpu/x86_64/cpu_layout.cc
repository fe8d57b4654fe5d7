// Converts vector state between the XSAVE layouts of different CPUs.

#include <algorithm>
#include <cstring>

#include "ckpt/state/cpu/x86_64/cpu.h"
#include "ckpt/state/cpu/x86_64/cpu_frame.h"
#include "ckpt/state/cpu/x86_64/cpuid.h"

namespace cr {
namespace {

constexpr uint32_t kStateBits = 64;
// State that can be dropped: MPX is retired, and protection keys do nothing on a CPU without them.
constexpr uint64_t kDroppableState = 0x3 << 3 | kProtectionKeyState;

uint64_t bit_of(const VectorComponent& component) { return uint64_t{1} << component.index; }

uint32_t host_mxcsr_mask() {
  alignas(16) LegacyArea area{};
  asm volatile("fxsave64 %0" : "+m"(area));
  return area.mxcsr_mask != 0 ? area.mxcsr_mask : 0xffbf;
}

Error damaged() { return failure("the image is damaged: a thread's vector state is malformed"); }

// The vector state of a saved frame, validated against its layout.
struct SavedState {
  LegacyArea legacy{};
  uint64_t room = kLegacyState;  // The components that the frame has room for.
  uint64_t in_use = kLegacyState;
  ByteView bytes;

  ByteView of(const VectorComponent& part) const { return bytes.subspan(part.offset, part.size); }
};

Result<SavedState> read_state(const VectorLayout& layout, ByteView area) {
  SavedState state;
  if (area.size() < sizeof state.legacy || layout.components.size() > kStateBits) return damaged();
  std::memcpy(&state.legacy, area.data(), sizeof state.legacy);
  if (layout.enabled != 0) {
    const FrameSizeWords& sizes = state.legacy.sizes;
    if (sizes.magic != FrameSizeWords::kMagic || sizes.state_size < kFirstComponentOffset ||
        sizes.state_size > area.size()) {
      return damaged();
    }
    state.bytes = area.first(sizes.state_size);
    std::memcpy(&state.in_use, &area[sizeof state.legacy], sizeof state.in_use);
    state.room = sizes.components;
    state.in_use &= state.room;
  }
  uint64_t described = kLegacyState;
  for (const VectorComponent& part : layout.components) {
    if (part.index < 2 || part.index >= kStateBits) return damaged();
    described |= bit_of(part);
    const bool fits = uint64_t{part.offset} + part.size <= state.bytes.size();
    if ((state.in_use & bit_of(part)) != 0 && !fits) return damaged();
  }
  if ((state.in_use & ~described) != 0) return damaged();
  return state;
}

Text registers_name(uint64_t bit) {
  if ((bit & kAvxState) != 0) return "AVX";
  if ((bit & kAvx512State) != 0) return "AVX-512";
  if ((bit & (kTileConfigState | kTileDataState)) != 0) return "AMX";
  return (bit & kApxState) != 0 ? "APX" : "extended";
}

const VectorComponent* counterpart(const VectorComponent& part, const VectorLayout& layout) {
  const auto found = std::ranges::find(layout.components, part.index, &VectorComponent::index);
  return found != layout.components.end() && found->size == part.size ? &*found : nullptr;
}

// Fails if registers that this host lacks hold data. That means that some of the job's code has
// exceeded its --cpu level.
Status check_nothing_is_lost(const SavedState& state, const VectorLayout& from,
                             const VectorLayout& to) {
  for (const VectorComponent& part : from.components) {
    if ((state.in_use & ~kDroppableState & bit_of(part)) == 0) continue;
    if (counterpart(part, to) != nullptr) continue;
    if (std::ranges::all_of(state.of(part), [](uint8_t byte) { return byte == 0; })) continue;
    return wrong_host(
        "the job has used ", registers_name(bit_of(part)),
        " registers, which this CPU lacks: some of its code goes beyond what --cpu "
        "can hold back. Resume it on a host that has them, or risk SIGILL with --allow cpu");
  }
  return {};
}

// Returns the size words that the kernel would write on a host with this layout. The kernel makes
// room for AMX tiles only in the frames of threads that have used them.
FrameSizeWords size_words(const VectorLayout& layout, uint64_t saved_room) {
  FrameSizeWords sizes{.magic = FrameSizeWords::kMagic,
                       .components = layout.enabled & (saved_room | ~kTileDataState),
                       .state_size = kFirstComponentOffset};
  for (const VectorComponent& part : layout.components) {
    if ((sizes.components & bit_of(part)) == 0) continue;
    sizes.state_size = std::max(sizes.state_size, part.offset + part.size);
  }
  sizes.extended_size = sizes.state_size + sizeof FrameSizeWords::kClosingMagic;
  return sizes;
}

template <class T>
void store(Bytes& into, size_t offset, const T& value) {
  std::memcpy(&into[offset], &value, sizeof value);
}

}  // namespace

VectorLayout host_vector_layout() {
  VectorLayout layout{.enabled = enabled_state(cpuid(1)), .mxcsr_mask = host_mxcsr_mask()};
  for (uint32_t index = 2; index < kStateBits; index++) {
    if ((layout.enabled >> index & 1) == 0) continue;
    const CpuidLeaf leaf = cpuid(kXsaveLeaf, index);
    layout.components.push_back({.index = index, .offset = leaf.ebx, .size = leaf.eax});
  }
  return layout;
}

bool vector_layout_differs(const Cpu& saved) { return saved.layout != host_vector_layout(); }

Result<Bytes> convert_vector_state(const VectorLayout& from, const VectorLayout& to, ByteView area,
                                   bool may_drop) {
  CR_ASSIGN(const SavedState state, read_state(from, area));
  if (!may_drop) CR_TRY(check_nothing_is_lost(state, from, to));

  LegacyArea legacy = state.legacy;
  legacy.mxcsr &= to.mxcsr_mask;  // A bit that only another vendor's CPU has would cause a fault.
  legacy.mxcsr_mask = to.mxcsr_mask;
  legacy.sizes = to.enabled != 0 ? size_words(to, state.room)
                                 : FrameSizeWords{.magic = FrameSizeWords::kMagic};
  Bytes converted(std::max<size_t>(legacy.sizes.extended_size, sizeof legacy));
  store(converted, 0, legacy);
  if (to.enabled == 0) return converted;

  XsaveHeader header{.in_use = state.in_use & kLegacyState};
  for (const VectorComponent& part : from.components) {
    const VectorComponent* place = counterpart(part, to);
    if ((state.in_use & bit_of(part)) == 0 || place == nullptr) continue;
    std::ranges::copy(state.of(part), &converted[place->offset]);
    header.in_use |= bit_of(part);
  }
  store(converted, sizeof legacy, header);
  store(converted, legacy.sizes.state_size, FrameSizeWords::kClosingMagic);
  return converted;
}

}  // namespace cr
