#include "ckpt/state/memory/address_space.h"

#include <sys/mman.h>

#include <algorithm>

#include "ckpt/proc/stat.h"
#include "ckpt/protocol/request.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

// A mapped data file is carried in the image up to these sizes. A larger file stays on disk and is
// mapped again at a restart, like a file that the job has open.
constexpr uint64_t kMaxCarriedData = 16 * kMiB;
constexpr uint64_t kMaxCarriedSystemData = 512 * kMiB;

struct FlagName {
  Text letters;
  MappingFlag flag;
};

constexpr FlagName kFlagNames[] = {
    {"gd", kGrowsDown},   {"nr", kNoReserve},  {"lo", kLocked},     {"lf", kLockedOnFault},
    {"dc", kDontFork},    {"wf", kWipeOnFork}, {"dd", kDontDump},   {"hg", kHugePages},
    {"nh", kNoHugePages}, {"mg", kMergeable},  {"sr", kSequential}, {"rr", kRandom},
    {"mw", kMayWrite},    {"dp", kDroppable},  {"ht", kHugePages},  {"ht", kHugeTlb},
    {"sl", kSealed}};

constexpr Advice kAdvice[] = {{kDontFork, MADV_DONTFORK},      {kWipeOnFork, MADV_WIPEONFORK},
                              {kDontDump, MADV_DONTDUMP},      {kHugePages, MADV_HUGEPAGE},
                              {kNoHugePages, MADV_NOHUGEPAGE}, {kMergeable, MADV_MERGEABLE},
                              {kSequential, MADV_SEQUENTIAL},  {kRandom, MADV_RANDOM}};

String unescape_newlines(Text name) {
  constexpr Text kEscape = "\\012";
  String plain;
  for (size_t at = 0; (at = name.find(kEscape)) != Text::npos;
       name.remove_prefix(at + kEscape.size())) {
    plain.append(name.data(), at).push_back('\n');
  }
  return plain.append(name);
}

// Undoes the escapes and the " (deleted)" suffix that /proc/PID/maps adds to a path. A file can
// really be called "a\012b" or "c (deleted)", so the inode decides which reading is right.
void resolve_path(const MapsEntry& entry, Mapping& mapping) {
  mapping.name = unescape_newlines(entry.name);
  const bool is_marked = without_deleted_mark(entry.name) != entry.name;
  if (mapping.name == entry.name && !is_marked) return;
  for (const String& candidate : {mapping.name, String(entry.name)}) {
    const Result<FileStatus> status = status_of(candidate);
    if (status.ok() && status->st_ino == entry.inode) {
      mapping.name = candidate;
      return;
    }
  }
  mapping.deleted = is_marked;
  mapping.name.resize(without_deleted_mark(mapping.name).size());
}

Status check_supported(const MapsEntry& entry) {
  const auto refuse = [&](Text what) {
    return failure("cannot save ", what, " (", quote(entry.name), " at 0x", Hex{entry.range.start},
                   "); release it before a checkpoint, for instance in a hook");
  };
  if (entry.name.starts_with("anon_inode:")) return refuse("memory shared with the kernel");
  if (entry.name.starts_with("/[aio]")) return refuse("a kernel AIO context");
  if (entry.name.starts_with("socket:")) return refuse("a socket's mapped ring");
  if (entry.has_flag("io") || entry.has_flag("pf")) return refuse("a device's memory");
  if (entry.has_flag("ss")) return refuse("a shadow stack");
  if (entry.has_flag("um") || entry.has_flag("uw") || entry.has_flag("ui"))
    return refuse("memory that is registered with a userfaultfd");
  if (entry.shared && entry.has_flag("gu")) return refuse("shared memory with guard pages");
  if (entry.protection_key != 0 && entry.protection != PROT_EXEC) {
    return refuse("memory with a protection key");
  }
  if (entry.range.end > kUserSpaceEnd) return refuse("memory above 128 TiB");
  return {};
}

bool is_system_path(Text path) {
  constexpr Text kPrefixes[] = {"/usr/", "/lib/",     "/lib64/",    "/opt/",
                                "/etc/", "/var/lib/", "/var/cache/"};
  return std::ranges::any_of(kPrefixes, [&](Text prefix) { return path.starts_with(prefix); });
}

// Decides how each of the kernel's mappings is saved and restored: its Backing and its flags.
class MappingClassifier {
 public:
  MappingClassifier(Text maps, int memory) : memory_(memory) {
    ignore(for_each_maps_entry(maps, [&](const MapsEntry& entry) {
      count_++;
      if ((entry.protection & PROT_EXEC) != 0 && entry.inode != 0)
        code_files_.emplace_back(entry.device, entry.inode);
      return Status();
    }));
    std::sort(code_files_.begin(), code_files_.end());
  }

  size_t count() const { return count_; }

  Result<Mapping> describe(const MapsEntry& entry) const {
    Mapping mapping{.range = entry.range,
                    .protection = entry.protection,
                    .shared = entry.shared,
                    .name = String(entry.name),
                    .resident = entry.resident + entry.swapped};
    if (entry.name == "[vdso]") mapping.backing = Backing::kVdso;
    if (entry.name.starts_with("[vvar")) mapping.backing = Backing::kVdsoData;
    if (entry.name == kMarkerPath) mapping.backing = Backing::kMarker;
    if (mapping.backing != Backing::kAnonymous) return mapping;

    CR_TRY(check_supported(entry));
    for (const FlagName& name : kFlagNames) {
      if (entry.has_flag(name.letters)) mapping.flags |= name.flag;
    }
    // The entry has flags and page counts only if it came from smaps rather than maps.
    if (!entry.vm_flags.empty()) {
      mapping.unpopulated = mapping.resident == 0 && !mapping.has(kHugeTlb);
      mapping.may_share_pages = entry.shared_pages + entry.swapped != 0;
      mapping.memory_policy = to_memory_policy(read_mapping_policy(entry.range.start));
    }
    const bool anonymous =
        entry.inode == 0 || entry.name == "/dev/zero" || entry.name == "/anon_hugepage (deleted)";
    if (anonymous && !entry.shared) {
      if (!entry.name.starts_with('[')) mapping.name.clear();
      return mapping;
    }
    mapping.offset = entry.offset;
    mapping.device = entry.device;
    mapping.inode = entry.inode;
    resolve_path(entry, mapping);
    // A name that is not a path labels shared anonymous memory, which no path leads to.
    if (!entry.name.starts_with('/')) mapping.deleted = true;
    if (entry.anonymous + entry.swapped == 0 && !mapping.has(kHugeTlb)) mapping.flags |= kPristine;
    mapping.is_page_cache = mapping.has(kPristine) && !entry.vm_flags.empty();
    mapping.backing = backing_of_file(mapping);
    return mapping;
  }

 private:
  Backing backing_of_file(const Mapping& mapping) const {
    if (mapping.deleted && mapping.name.starts_with("/SYSV")) return Backing::kSystemV;
    const bool system_data =
        is_system_path(mapping.name) && mapping.range.size() <= kMaxCarriedSystemData;
    if (mapping.shared)
      return system_data && !mapping.has(kMayWrite) ? Backing::kCarried : Backing::kFile;
    const bool code = std::binary_search(code_files_.begin(), code_files_.end(),
                                         std::pair(mapping.device, mapping.inode));
    // A deleted file is mapped again from the image's copy of the whole file, and not from a copy
    // of this mapping, because the job may still change the file through a descriptor.
    if (mapping.deleted && !code) return Backing::kFile;
    const bool carried = code || system_data || mapping.range.size() <= kMaxCarriedData ||
                         readable_size(mapping.range, memory_) <= kMaxCarriedData;
    return carried ? Backing::kCarried : Backing::kFile;
  }

  Vector<std::pair<uint64_t, uint64_t>> code_files_;
  int memory_;
  size_t count_ = 0;
};

Mapping slice(const Mapping& whole, Range part) {
  Mapping piece = whole;
  piece.range = part;
  piece.resident = std::min(whole.resident, part.size());
  if (whole.inode != 0) piece.offset += part.start - whole.range.start;
  return piece;
}

// Appends `next`, merging it with the previous mapping if both are anonymous and alike. The kernel
// cannot merge memory that a restart has moved with memory that later grew beside it, so without
// this the number of mappings would grow with every restart.
void append_or_merge(Vector<Mapping>& mappings, Mapping next) {
  Mapping* last = mappings.empty() ? nullptr : &mappings.back();
  if (last != nullptr && last->range.end == next.range.start &&
      last->backing == Backing::kAnonymous && next.backing == Backing::kAnonymous &&
      last->protection == next.protection && last->flags == next.flags && last->name == next.name &&
      last->memory_policy == next.memory_policy) {
    last->range.end = next.range.end;
    last->resident += next.resident;
    last->may_share_pages |= next.may_share_pages;
    last->unpopulated = last->unpopulated && next.unpopulated;
  } else {
    mappings.push_back(std::move(next));
  }
}

// Appends an anonymous mapping. Each part of it that is a restart's copy of a file or of the vDSO
// becomes a mapping of its own, with the original's name and backing.
void append_anonymous(Vector<Mapping>& mappings, const Mapping& found,
                      std::span<const Mapping> copied_mappings) {
  uint64_t next = found.range.start;
  uint64_t resident = found.resident;
  const auto add_plain_up_to = [&](uint64_t end) {
    if (next == end) return;
    Mapping piece = slice(found, {next, end});
    piece.resident = std::min(resident, end - next);
    resident -= piece.resident;
    append_or_merge(mappings, std::move(piece));
  };
  auto copy = std::partition_point(copied_mappings.begin(), copied_mappings.end(),
                                   [&](const Mapping& m) { return m.range.end <= next; });
  for (; copy != copied_mappings.end() && copy->range.overlaps(found.range); ++copy) {
    const Range part{std::max(next, copy->range.start), std::min(found.range.end, copy->range.end)};
    add_plain_up_to(part.start);
    Mapping piece = slice(*copy, part);
    piece.protection = found.protection;
    piece.is_page_cache = false;
    piece.may_share_pages = found.may_share_pages;
    piece.memory_policy = found.memory_policy;
    piece.flags =
        found.flags | ((found.protection & PROT_WRITE) == 0 ? copy->flags & kPristine : 0);
    piece.resident = std::min(resident, part.size());
    resident -= piece.resident;
    mappings.push_back(std::move(piece));
    next = part.end;
  }
  add_plain_up_to(found.range.end);
}

bool is_vdso(const Mapping& mapping) {
  return mapping.backing == Backing::kVdso || mapping.backing == Backing::kVdsoData;
}

}  // namespace

Result<Vector<Mapping>> describe_mappings(Text maps, const AddressSpaceNotes& notes, int memory) {
  const MappingClassifier classifier(maps, memory);
  // After a restart on another kernel, the job still calls its original vDSO, which each restart
  // redirects to the running kernel's. The running kernel's vDSO is then not saved.
  const bool vdso_is_foreign =
      std::any_of(notes.copied_mappings.begin(), notes.copied_mappings.end(), is_vdso);
  Vector<Mapping> mappings;
  mappings.reserve(classifier.count() + 2 * notes.copied_mappings.size() +
                   notes.runtime_memory.size());
  const auto add = [&](const MapsEntry& entry) -> Status {
    if (entry.name == "[vsyscall]" || entry.name == "[uprobes]") return {};
    // The journal's log is saved as empty anonymous memory, which keeps its addresses free for the
    // next log.
    if (entry.shared && notes.journal.contains(entry.range)) {
      mappings.push_back({.range = entry.range,
                          .protection = PROT_READ | PROT_WRITE,
                          .flags = kNoReserve | kDontDump,
                          .scratch = {{0, entry.range.size()}}});
      return {};
    }
    CR_ASSIGN(Mapping mapping, classifier.describe(entry));
    if (is_vdso(mapping) && vdso_is_foreign) return {};
    if (mapping.backing != Backing::kAnonymous) {
      mappings.push_back(std::move(mapping));
      return {};
    }
    for (Range part : subtract(mapping.range, notes.runtime_memory)) {
      append_anonymous(mappings, slice(mapping, part), notes.copied_mappings);
    }
    return {};
  };
  CR_TRY(for_each_maps_entry(maps, add));
  for (Mapping& mapping : mappings) {
    for (Range part : intersect(mapping.range, notes.scratch)) {
      mapping.scratch.push_back({part.start - mapping.range.start, part.end - mapping.range.start});
    }
  }
  return mappings;
}

Result<MemoryBounds> capture_memory_bounds() {
  CR_ASSIGN(const ProcessStat stat, read_stat(own_pid(), own_tid()));
  CR_ASSIGN(const String vector, read_file("/proc/thread-self/auxv"));
  return MemoryBounds{.code = stat.code,
                      .data = stat.data,
                      .heap = {stat.heap_start, static_cast<uint64_t>(sys(SYS_brk, 0))},
                      .stack_start = stat.stack_start,
                      .arguments = stat.arguments,
                      .environment = stat.environment,
                      .auxiliary_vector = Bytes(vector.begin(), vector.end())};
}

uint64_t readable_size(Range mapping, int memory) {
  const auto is_readable = [&](uint64_t page) {
    char byte = 0;
    return sys(SYS_pread64, memory, &byte, 1, mapping.start + page * kPageSize) == 1;
  };
  uint64_t low = 0;
  uint64_t high = mapping.size() / kPageSize;
  if (is_readable(high - 1)) return mapping.size();
  while (low < high) {
    const uint64_t middle = low + (high - low) / 2;
    if (is_readable(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low * kPageSize;
}

std::span<const Advice> advice_flags() { return kAdvice; }

}  // namespace cr
