#include "restart/x86_64/frames.h"

#include <ucontext.h>

#include <cstring>

#include "ckpt/sys/forced.h"
#include "restart/x86_64/lazy_binding.h"

namespace cr {
namespace {

constexpr uint64_t kStateAlignment = 64;
constexpr size_t kStatePointerOffset = offsetof(ucontext_t, uc_mcontext.fpregs);

}  // namespace

Status adapt_frames(Staging& staging, const Restoration& restoration, const Process& process) {
  const Cpu& saved = restoration.snapshot.host.cpu;
  if (!vector_layout_differs(saved) && !forced("convert-vector-state")) return {};
  const VectorLayout layout = host_vector_layout();
  widen_lazy_binding(
      process.mappings, [&](uint64_t address) { return staging.memory_at(address); }, layout);

  Bytes states;
  Vector<std::pair<uint8_t*, uint64_t>> pointers;
  for (const Thread& thread : process.threads) {
    const std::span<uint8_t> pointer = staging.memory_at(thread.frame + kStatePointerOffset);
    uint64_t address = 0;
    if (pointer.size() >= sizeof address) std::memcpy(&address, pointer.data(), sizeof address);
    if (address == 0) {
      return wrong_host("the stack of thread ", quote(thread.name),
                        " is in shared memory, so its registers "
                        "cannot be converted for this CPU; resume on a host like ",
                        quote(saved.model));
    }
    CR_ASSIGN(const Bytes state,
              convert_vector_state(saved.layout, layout, staging.memory_at(address),
                                   restoration.context.settings.allow.cpu));
    pointers.emplace_back(pointer.data(), states.size());
    states.insert(states.end(), state.begin(), state.end());
    states.resize(round_up(states.size(), kStateAlignment));
  }

  CR_ASSIGN(staging.vector_states, staging.window.map(states.size()));
  std::memcpy(pointer_to(staging.vector_states.start), states.data(), states.size());
  for (const auto& [pointer, offset] : pointers) {
    const uint64_t address = staging.vector_states.start + offset;
    std::memcpy(pointer, &address, sizeof address);
  }
  return {};
}

}  // namespace cr
