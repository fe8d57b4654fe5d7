#include "restart/carried_files.h"

#include <sys/mman.h>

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

bool CarriedFiles::map_and_compare(const Mapping& mapping, uint64_t address) const {
  const uint64_t size = mapping.range.size();
  if (!file_.valid() || mapping.offset > size_ || size > size_ - mapping.offset) return false;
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
