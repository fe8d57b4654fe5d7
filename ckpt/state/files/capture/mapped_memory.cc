#include "ckpt/state/files/capture/mapped_memory.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <tuple>

#include "ckpt/proc/maps.h"
#include "ckpt/state/memory/address_space.h"
#include "ckpt/state/paths/path_utils.h"

namespace cr {
namespace {

constexpr uint64_t kMinSizeForMincore = 16 * kMiB;

// Returns the offsets within `addresses` at which mincore() finds a page. That includes pages of
// the shared object that the caller has not touched itself.
Vector<Range> find_pages_in_core(Range addresses) {
  Vector<Range> found;
  Bytes in_core(std::min<uint64_t>(addresses.size() / kPageSize, 64 * kKiB));
  for (uint64_t done = 0; done < addresses.size();) {
    const uint64_t pages =
        std::min<uint64_t>(in_core.size(), (addresses.size() - done) / kPageSize);
    if (sys(SYS_mincore, addresses.start + done, pages * kPageSize, in_core.data()) < 0) {
      return {{0, addresses.size()}};
    }
    for (uint64_t page = 0; page < pages; page++, done += kPageSize) {
      if ((in_core[page] & 1) != 0) append_range(found, {done, done + kPageSize});
    }
  }
  return found;
}

bool may_be_swapped(Range addresses) {
  struct sysinfo memory {};
  if (sys(SYS_sysinfo, &memory) == 0 && memory.totalswap == 0) return false;
  const Result<String> text = read_maps("/proc/thread-self/smaps");
  if (!text.ok()) return true;
  const Result<Vector<MapsEntry>> entries = parse_maps(*text);
  return !entries.ok() || std::ranges::any_of(*entries, [&](const MapsEntry& entry) {
    return entry.swapped != 0 && entry.range.overlaps(addresses);
  });
}

}  // namespace

bool MappedMemory::lives_in_memory(const Mapping& mapping) {
  if (!memory_devices_) {
    memory_devices_.emplace();
    const Fd probe(sys(SYS_memfd_create, "probe", MFD_CLOEXEC));
    if (const auto status = status_of(probe.get()); status.ok()) {
      memory_devices_->push_back(status->st_dev);
    }
    const Fd shm = open_file(String(kSharedMemoryDirectory), O_PATH).value_or({});
    if (file_system_of(shm.get()) == TMPFS_MAGIC) {
      memory_devices_->push_back(status_of(shm.get()).value_or({}).st_dev);
    }
  }
  return std::ranges::count(*memory_devices_, mapping.device) != 0;
}

// Returns the offsets within `part` that may hold data. Reading a hole would allocate a page, so
// holes are skipped where possible. That works only in the leader, whose address space the saver
// shares and can query with mincore().
Vector<Range> MappedMemory::find_data(const FileUse& use, Range part) {
  const Mapping& mapping = *use.mapping;
  if (use.process == 0 && part.size() >= kMinSizeForMincore && lives_in_memory(mapping)) {
    const uint64_t start = mapping.range.start + (part.start - mapping.offset);
    Vector<Range> in_core = find_pages_in_core({start, start + part.size()});
    // mincore() cannot tell a hole from a page that is in swap.
    if (!may_be_swapped(mapping.range)) return in_core;
  }
  return {{0, part.size()}};
}

Status MappedMemory::save(const FileUses& uses, SavedFile& saved) {
  Vector<const FileUse*> order;
  for (const FileUse& use : uses) order.push_back(&use);
  // A private mapping may hide the file's pages behind modified copies, so it is used only for
  // ranges that no shared mapping covers.
  std::ranges::sort(order, {}, [](const FileUse* use) {
    return std::tuple(!use->mapping->shared, use->mapping->offset, use->process);
  });
  Vector<Range> covered;
  for (const FileUse* use : order) {
    const Mapping& mapping = *use->mapping;
    if (subtract({mapping.offset, mapping.offset + mapping.range.size()}, covered).empty())
      continue;
    CR_ASSIGN(const int memory, capture_.image.keep_open(capture_.processes[use->process].memory));
    const Range readable{mapping.offset, mapping.offset + readable_size(mapping.range, memory)};
    if (readable.empty()) continue;
    for (Range part : subtract(readable, covered)) {
      const uint64_t address = mapping.range.start + (part.start - mapping.offset);
      saved.pieces.push_back(
          {part.start, capture_.image.add({part.size(), find_data(*use, part), memory, address})});
    }
    covered.push_back(readable);
    normalize(covered);
  }
  saved.fingerprint.size = covered.empty() ? 0 : covered.back().end;
  return {};
}

}  // namespace cr
