#include "restart/memory/vdso_plan.h"

#include <algorithm>

#include "ckpt/sys/forced.h"
#include "restart/memory/x86_64/vdso.h"

namespace cr {
namespace {

// The vDSO's code finds its data pages at a fixed distance, so this kernel's mappings can take the
// saved addresses only if their sizes and relative positions are the same.
bool have_same_layout(std::span<StagedMapping* const> saved, std::span<const Range> present) {
  return std::equal(saved.begin(), saved.end(), present.begin(), present.end(),
                    [&](const StagedMapping* old, Range piece) {
                      const Range range = old->saved->range;
                      return range.size() == piece.size() &&
                             range.start - saved[0]->saved->range.start ==
                                 piece.start - present[0].start;
                    });
}

}  // namespace

Status plan_vdso(Staging& staging, std::span<const MapsEntry> restorer_maps) {
  Vector<Range> present;
  Range present_code;
  for (const MapsEntry& entry : restorer_maps) {
    if (entry.name == "[vdso]") present_code = entry.range;
    if (entry.name == "[vdso]" || entry.name.starts_with("[vvar")) present.push_back(entry.range);
  }
  Vector<StagedMapping*> saved;
  Range saved_code;
  for (StagedMapping& staged : staging.mappings) {
    const Backing backing = staged.saved->backing;
    if (backing == Backing::kVdso) saved_code = staged.saved->range;
    if (backing == Backing::kVdso || backing == Backing::kVdsoData) saved.push_back(&staged);
  }
  if (saved_code.empty()) return {};

  // A sealed vDSO can be neither moved nor unmapped. An mremap() that changes nothing detects that.
  if (!present.empty() &&
      sys(SYS_mremap, present_code.start, present_code.size(), present_code.size(), 0) == -EPERM) {
    return wrong_host(
        "this kernel seals its vDSO (CONFIG_MSEAL_SYSTEM_MAPPINGS), so no job can be "
        "restored on it; use another host");
  }
  if (!present.empty()) {
    const uint64_t shift =
        staging.area.take(present.back().end - present[0].start).start - present[0].start;
    for (Range piece : present)
      staging.early_moves.push_back({piece.start, piece.start + shift, piece.size()});
    staging.kernel_vdso = {present_code.start + shift, present_code.end + shift};
  }

  const std::span<uint8_t> old_code = staging.memory_at(saved_code.start);
  const ByteView new_code(pointer_to(present_code.start), present_code.size());
  if (forced("foreign-vdso") || !have_same_layout(saved, present) ||
      !same_vdso(old_code, new_code)) {
    // The old data pages stay mapped as zeros. A vDSO call that the checkpoint interrupted then
    // falls back to the system call.
    return redirect_vdso(old_code, saved_code.start, new_code, staging.kernel_vdso.start);
  }
  for (size_t i = 0; i < saved.size(); i++) {
    const Range range = saved[i]->saved->range;
    sys(SYS_munmap, saved[i]->address, range.size());
    *saved[i] = {saved[i]->saved};
    staging.moves.push_back({staging.early_moves[i].to, range.start, range.size()});
  }
  staging.kernel_vdso = saved_code;
  return {};
}

}  // namespace cr
