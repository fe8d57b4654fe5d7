#include "restart/carried_files.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "ckpt/sys/forced.h"
#include "ckpt/sys/pages.h"

namespace cr {
namespace {

bool is_libc(Text path) {
  return base_name(path).starts_with("libc.so") || base_name(path).starts_with("libc-2.");
}

}  // namespace

void CarriedFiles::open(const String& name) {
  if (name == name_) return;
  name_ = name;
  const String path = restoration_.relocate(name);
  const Result<FileStatus> status = status_of(path);
  const bool regular = status.ok() && S_ISREG(status->st_mode);
  file_ = regular ? open_file(path, O_RDONLY | O_NONBLOCK).value_or({}) : Fd();
  size_ = regular ? round_up(status->st_size, kPageSize) : 0;
}

bool CarriedFiles::covers(const Mapping& mapping) const {
  return file_.valid() && mapping.offset <= size_ && mapping.range.size() <= size_ - mapping.offset;
}

// The segments of a program or library lie side by side.
bool CarriedFiles::is_code(const Mapping& mapping) const {
  constexpr ptrdiff_t kNeighbours = 8;
  const std::span<const Mapping> all = process_.mappings;
  const ptrdiff_t index = &mapping - all.data();
  return std::any_of(all.begin() + std::max(index - kNeighbours, 0L),
                     all.begin() + std::min(index + kNeighbours, std::ssize(all)),
                     [&](const Mapping& other) {
                       return (other.protection & PROT_EXEC) != 0 && other.name == mapping.name;
                     });
}

bool CarriedFiles::lay_over_file(const Mapping& mapping, uint64_t address, Window& window) {
  if (mapping.backing != Backing::kCarried || mapping.has(kPristine) || mapping.deleted ||
      mapping.shared || mapping.content == kNoContent || is_code(mapping)) {
    return false;
  }
  open(mapping.name);
  if (!covers(mapping)) return false;
  const uint64_t size = mapping.range.size();
  const uint64_t overlay = window.take(size).start;
  if (sys(SYS_mmap, overlay, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file_.get(),
          mapping.offset) < 0)
    return false;
  for (uint64_t at = 0; at < size; at += kPageSize) {
    const uint8_t* saved = pointer_to(address + at);
    uint8_t* page = pointer_to(overlay + at);
    if (std::memcmp(page, saved, kPageSize) != 0) std::memcpy(page, saved, kPageSize);
  }
  if (sys(SYS_mremap, overlay, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address) >= 0)
    return true;
  sys(SYS_munmap, overlay, size);
  return false;
}

bool CarriedFiles::map_and_compare(const Mapping& mapping, uint64_t address) const {
  const uint64_t size = mapping.range.size();
  if (!covers(mapping)) return false;
  const int flags = MAP_FIXED | MAP_POPULATE | (mapping.shared ? MAP_SHARED : MAP_PRIVATE);
  return sys(SYS_mmap, address, size, PROT_READ, flags, file_.get(), mapping.offset) >= 0 &&
         restoration_.image.matches(mapping.content, {pointer_to(address), size}) &&
         (mapping.protection == PROT_READ ||
          sys(SYS_mprotect, address, size, mapping.protection) == 0);
}

bool CarriedFiles::map_if_unchanged(const Mapping& mapping, uint64_t address) {
  if (mapping.backing != Backing::kCarried || !mapping.has(kPristine) ||
      mapping.content == kNoContent || !mapping.scratch.empty() || forced("no-files-on-disk")) {
    return false;
  }
  open(mapping.name);
  if (map_and_compare(mapping, address)) return true;
  if (may_warn_ && is_libc(mapping.name)) {
    may_warn_ = false;
    log_warning("this host's ", quote(mapping.name),
                " is not the one that the job started with. The job "
                "keeps its own, but a library that it loads from now on may not work with that");
  }
  return false;
}

String find_unchanged_program(const Restoration& restoration, const Process& process) {
  // The first mapping has the ELF headers and the build id.
  for (const Mapping& mapping : process.mappings) {
    if (mapping.name != process.program || mapping.offset != 0) continue;
    const Result<Pages> room = Pages::map(mapping.range.size());
    const bool unchanged =
        room.ok() &&
        CarriedFiles(restoration, process).map_if_unchanged(mapping, room->range().start);
    return unchanged ? restoration.relocate(process.program) : String();
  }
  return {};
}

}  // namespace cr
