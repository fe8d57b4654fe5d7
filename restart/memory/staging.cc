#include "restart/memory/staging.h"

#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cstring>

#include "ckpt/proc/pagemap.h"
#include "ckpt/protocol/request.h"
#include "ckpt/state/descriptors.h"
#include "ckpt/state/memory/address_space.h"
#include "ckpt/sys/forced.h"
#include "restart/memory/carried_files.h"
#include "restart/memory/vdso_plan.h"
#include "restart/memory/x86_64/frames.h"

namespace cr {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr int kMapDroppable = 0x08;
constexpr int kSetVma = 0x53564d41;  // PR_SET_VMA

Error cannot_map(long result, const Mapping& mapping) {
  Error error = system_failure(result, "cannot map ", human_size(mapping.range.size()), " for ",
                               mapping.name.empty() ? "the job's memory" : quote(mapping.name));
  if (result == -ENOMEM) error.exit_status = kExitWrongHost;
  return error;
}

void advise(const Mapping& mapping, uint64_t address) {
  // Errors are ignored: advice that this kernel does not know cannot change the job's results.
  for (Advice advice : advice_flags()) {
    if (mapping.has(advice.flag)) sys(SYS_madvise, address, mapping.range.size(), advice.advice);
  }
  if (mapping.memory_policy.mode != 0 &&
      set_mapping_policy({address, address + mapping.range.size()}, mapping.memory_policy) < 0) {
    log_warning("this host does not take the NUMA policy of ", human_size(mapping.range.size()),
                " of the job's memory, so the job may run slower");
  }
  constexpr Text kNamed = "[anon:";
  if (mapping.name.starts_with(kNamed)) {
    const String name(mapping.name, kNamed.size(), mapping.name.size() - kNamed.size() - 1);
    sys(SYS_prctl, kSetVma, 0, address, mapping.range.size(), name.c_str());
  }
}

Status map_anonymous(const Mapping& mapping, uint64_t address) {
  const int protection =
      mapping.content != kNoContent ? kReadWrite : static_cast<int>(mapping.protection);
  const int flags = MAP_ANONYMOUS | MAP_FIXED | (mapping.has(kGrowsDown) ? MAP_GROWSDOWN : 0) |
                    (mapping.has(kNoReserve) ? MAP_NORESERVE : 0);
  const auto map = [&](int more) {
    return sys(SYS_mmap, address, mapping.range.size(), protection, flags | more, -1, 0);
  };
  long result = mapping.has(kDroppable) ? map(kMapDroppable) : -EINVAL;
  if (result < 0) result = map(MAP_PRIVATE);
  // Overcommit may refuse one large mapping that the job had obtained in several small pieces.
  if (result == -ENOMEM) result = map(MAP_PRIVATE | MAP_NORESERVE);
  if (result < 0) return cannot_map(result, mapping);
  advise(mapping, address);
  return {};
}

// Maps one of the job's open files at `address`. The modified pages of a private mapping were
// unpacked there as anonymous memory, so they are moved aside and then copied into the new mapping.
Status map_file(const Mapping& mapping, uint64_t address, int file, StagingArea& area) {
  const uint64_t size = mapping.range.size();
  uint64_t changed = 0;
  if (mapping.content != kNoContent) {
    changed = area.take(size).start;
    CR_TRY(check(sys(SYS_mremap, address, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, changed),
                 "cannot move the changed pages of ", quote(mapping.name)));
  }
  const int flags = MAP_FIXED | (mapping.shared ? MAP_SHARED : MAP_PRIVATE) |
                    (mapping.has(kNoReserve) ? MAP_NORESERVE : 0);
  const long result = sys(SYS_mmap, address, size, changed != 0 ? kReadWrite : mapping.protection,
                          flags, file, mapping.offset);
  if (result < 0) return cannot_map(result, mapping);
  if (changed == 0) return {};
  CR_ASSIGN(const FileStatus status, status_of(file));
  const uint64_t end = round_up(status.st_size, kPageSize);
  for (Range run : mapping.changed) {
    if (mapping.offset + run.end > end)
      return failure(quote(mapping.name),
                     " is shorter than the job's mapping of it; put the file back");
    std::memcpy(pointer_to(address + run.start), pointer_to(changed + run.start), run.size());
    sys(SYS_madvise, changed + run.start, run.size(), MADV_DONTNEED);
  }
  sys(SYS_munmap, changed, size);
  return {};
}

// A scratch range is memory that the job has passed to ckpt_exclude(), and is restored as zeros.
// This zeroes the parts of such ranges that share a page with saved data. Whole pages of scratch
// memory were not saved, and are zero already.
void zero_scratch_edges(const Mapping& mapping, uint64_t address) {
  for (Range range : mapping.scratch) {
    const Range pages{round_up(range.start, kPageSize), round_down(range.end, kPageSize)};
    for (Range edge : subtract(range, std::span(&pages, pages.empty() ? 0 : 1))) {
      std::memset(pointer_to(address + edge.start), 0, edge.size());
    }
  }
}

// Zeroes the whole scratch ranges of a file mapping or of shared memory, whose pages do not start
// as zeros. A shared mapping of a file that still has a name is left alone.
void zero_scratch_ranges(const Mapping& mapping, uint64_t address) {
  if ((mapping.protection & PROT_WRITE) == 0 || (mapping.shared && !mapping.deleted)) return;
  const Fd zeros = mapping.scratch.empty() ? Fd() : open_file("/dev/zero", O_RDONLY).value_or({});
  // Use read(), which stops at the end of the mapped file where memset() would raise SIGBUS.
  for (Range range : mapping.scratch) {
    ignore(read_at(zeros.get(), {pointer_to(address + range.start), range.size()}, 0, "/dev/zero"));
  }
}

// Returns false if the kernel lacks guard regions, which came with Linux 6.13. There is no
// fallback, since splitting the mapping with mprotect() could exceed vm.max_map_count.
bool install_guards(const StagedMapping& staged) {
  return std::ranges::all_of(staged.saved->guards, [&](Range guard) {
    return !forced("no-guard-pages") &&
           sys(SYS_madvise, staged.address + guard.start, guard.size(), kInstallGuardAdvice) == 0;
  });
}

Status protect(const StagedMapping& staged) {
  const Mapping& mapping = *staged.saved;
  if (mapping.content != kNoContent && mapping.protection != kReadWrite && !staged.is_protected) {
    CR_TRY(check(sys(SYS_mprotect, staged.address, mapping.range.size(), mapping.protection),
                 "cannot protect the job's memory as it was"));
  }
  if (!mapping.has(kLocked)) return {};
  const long locked =
      sys(SYS_mlock2, staged.address, mapping.range.size(),
          mapping.has(kLockedOnFault) || mapping.protection == PROT_NONE ? MLOCK_ONFAULT : 0);
  if (locked < 0) {
    log_warning("cannot lock ", human_size(mapping.range.size()),
                " of the job's memory again, so it may be swapped; raise ulimit -l");
  }
  return {};
}

// Collects the mappings whose content is to be unpacked, and unpacks many at a time.
class ContentUnpacker {
 public:
  ContentUnpacker(const ImageReader& image, const Process& process)
      : image_(image), process_(process) {}

  Status add(StagedMapping& staged) {
    const Mapping& mapping = *staged.saved;
    if (staged.origins != nullptr) {
      advise(mapping, staged.address);
      CR_TRY(discard_pages_of_others(staged));
    } else {
      CR_TRY(map_anonymous(mapping, staged.address));
    }
    staged.is_anonymous = true;
    if (mapping.content == kNoContent) return {};
    destinations_.push_back(destination_of(mapping, process_, staged.address, staged.origins));
    return destinations_.size() < kMostAtOnce ? Status() : flush();
  }

  Status flush() { return image_.load(std::exchange(destinations_, {})); }

 private:
  static constexpr size_t kMostAtOnce = 4096;

  // Inherited memory may have pages where this process has none.
  Status discard_pages_of_others(const StagedMapping& staged) const {
    const Mapping& mapping = *staged.saved;
    const uint64_t hole = mapping.content_offset;
    for (const Range gap :
         subtract({hole, hole + mapping.range.size()}, image_.extents(mapping.content))) {
      CR_TRY(check(sys(SYS_madvise, staged.address + gap.start - hole, gap.size(), MADV_DONTNEED),
                   "cannot clear the job's memory"));
    }
    return {};
  }

  const ImageReader& image_;
  const Process& process_;
  Vector<Destination> destinations_;
};

// Keeps the kernel from merging the anonymous copy of a file with its neighbours, by giving it
// advice that they lack. This protects images with an older runtime, which is recognised by not
// having written Isolation::users. That runtime guesses how the pages of a merged mapping divide
// among its parts, and fails to save a large part that it takes to be empty.
void prevent_merging_for_older_runtime(const Staging& staging, const Snapshot& snapshot) {
  if (!snapshot.context.inherited.isolation.users.empty()) return;
  for (const StagedMapping& staged : staging.mappings) {
    if (staged.is_anonymous && staged.saved->backing == Backing::kCarried)
      sys(SYS_madvise, staged.address, staged.saved->range.size(), MADV_RANDOM);
  }
}

void choose_addresses(Staging& staging, const Process& process, InheritedMemory* inherited) {
  staging.mappings.reserve(process.mappings.size());
  for (const Mapping& mapping : process.mappings) {
    const uint64_t address = staging.area.take(mapping.range.size(), mapping.range.start).start;
    staging.mappings.push_back(
        {&mapping, address, inherited != nullptr ? inherited->move_to(mapping, address) : nullptr});
  }
  if (inherited != nullptr) inherited->unmap_regions();
}

Status place_own_memory(Staging& staging, const RestoreContext& restore_context,
                        const Process& process) {
  ContentUnpacker loader(restore_context.image, process);
  for (StagedMapping& staged : staging.mappings) {
    const Mapping& mapping = *staged.saved;
    const bool is_mapped_later =
        mapping.content == kNoContent &&
        (mapping.backing == Backing::kFile || mapping.backing == Backing::kSystemV);
    if (mapping.backing == Backing::kMarker) {
      CR_TRY(check(map_marker(staged.address), "cannot mark the process as a job"));
    } else if (!is_mapped_later && !may_be_on_disk(mapping)) {
      CR_TRY(loader.add(staged));
    }
  }
  return loader.flush();
}

// Runs after the other memory is unpacked, so that the keeper has had time to compare the files.
Status place_carried_files(Staging& staging, RestoreContext& restore_context,
                           const Process& process) {
  receive_file_comparison(restore_context);
  CarriedFiles files(restore_context, process);
  ContentUnpacker loader(restore_context.image, process);
  for (StagedMapping& staged : staging.mappings) {
    if (!may_be_on_disk(*staged.saved)) continue;
    if (files.is_unchanged(*staged.saved)) {
      staged.origins = nullptr;
      staged.is_protected = files.map_file(*staged.saved, staged.address);
    }
    if (staged.is_protected) {
      advise(*staged.saved, staged.address);
    } else {
      CR_TRY(loader.add(staged));
    }
  }
  if (&process == restore_context.snapshot.processes.data()) files.warn_if_libc_differs();
  CR_TRY(files.verify_copies());
  return loader.flush();
}

}  // namespace

std::span<uint8_t> Staging::memory_at(uint64_t address) const {
  const auto staged =
      std::partition_point(mappings.begin(), mappings.end(),
                           [&](const StagedMapping& m) { return m.saved->range.end <= address; });
  if (staged == mappings.end() || !staged->saved->range.contains(address) ||
      !staged->is_anonymous || staged->saved->content == kNoContent) {
    return {};
  }
  const Range range = staged->saved->range;
  return {pointer_to(staged->address + (address - range.start)), range.end - address};
}

Result<Staging> stage_memory(RestoreContext& restore_context, const Process& process,
                             InheritedMemory* inherited) {
  CR_ASSIGN(const String text, read_maps("/proc/thread-self/maps"));
  CR_ASSIGN(const Vector<MapsEntry> restorer_maps, parse_maps(text));
  CR_ASSIGN(const StagingArea area, StagingArea::find(process.mappings, restorer_maps));
  Staging staging{area};
  choose_addresses(staging, process, inherited);
  CR_TRY(place_own_memory(staging, restore_context, process));
  CR_TRY(place_carried_files(staging, restore_context, process));
  for (const StagedMapping& staged : staging.mappings) {
    if (staged.is_anonymous && staged.saved->content != kNoContent)
      zero_scratch_edges(*staged.saved, staged.address);
  }
  prevent_merging_for_older_runtime(staging, restore_context.snapshot);
  CR_TRY(plan_vdso(staging, restorer_maps));
  CR_TRY(adapt_frames(staging, restore_context, process));
  return staging;
}

Status finish_staging(Staging& staging, const RestoreContext& restore_context,
                      const Process& process, OpenFileNumbers open_files) {
  CarriedFiles files(restore_context, process);
  staging.moves.reserve(staging.moves.size() + staging.mappings.size());
  bool has_all_guards = true;
  for (StagedMapping& staged : staging.mappings) {
    const Mapping& mapping = *staged.saved;
    if (staged.address == 0) continue;
    if (mapping.backing == Backing::kFile || mapping.backing == Backing::kSystemV) {
      CR_TRY(mapping.backing == Backing::kFile
                 ? map_file(mapping, staged.address, open_files(mapping.open_file), staging.area)
                 : attach_system_v(restore_context, mapping, staged.address));
      staged.is_anonymous = false;
      advise(mapping, staged.address);
      zero_scratch_ranges(mapping, staged.address);
    } else if (staged.is_anonymous &&
               files.remap_onto_file(mapping, staged.address, staging.area)) {
      staged.is_anonymous = false;
      advise(mapping, staged.address);
    }
    has_all_guards = install_guards(staged) && has_all_guards;
    CR_TRY(protect(staged));
    staging.moves.push_back(
        {staged.address, mapping.range.start, mapping.range.size(), mapping.has(kSealed)});
  }
  if (!has_all_guards) {
    log_warning("this kernel lacks MADV_GUARD_INSTALL, so ", quote(process.name),
                " goes on without its guard pages and a stack overflow may go unnoticed");
  }
  return {};
}

Vector<Mapping> list_copied_mappings(const Staging& staging) {
  Vector<Mapping> copied_mappings;
  for (const StagedMapping& staged : staging.mappings) {
    if (!staged.is_anonymous || staged.saved->backing == Backing::kAnonymous) continue;
    Mapping& copy = copied_mappings.emplace_back(*staged.saved);
    copy.content = kNoContent;
    copy.scratch.clear();
    copy.guards.clear();
    copy.exclusive.clear();
  }
  return copied_mappings;
}

}  // namespace cr
