#include "ckpt/state/snapshot/snapshot.h"

#include <sys/mman.h>

#include <algorithm>

#include "ckpt/record/encoding.h"

namespace cr {
namespace {

constexpr int kHighestId = 1 << 22;  // The kernel's PID_MAX_LIMIT.
constexpr int kHighestDescriptor = 1 << 30;
constexpr int kHighestTimerId = 1 << 26;

bool is_id(int id) { return id > 0 && id <= kHighestId; }
bool is_id_or_outside(int id) { return id == 0 || is_id(id); }
bool is_signal(int signal) { return signal >= 1 && signal <= kLastSignal; }

bool are_ordered_within(std::span<const Range> parts, Range whole) {
  for (Range part : parts) {
    if (!whole.contains(part)) return false;
    whole.start = part.end;
  }
  return true;
}

// Validates a snapshot from an untrusted image. Each check returns a phrase that names the invalid
// part, or null.
class SnapshotValidator {
 public:
  SnapshotValidator(const Snapshot& snapshot, const ImageReader& image)
      : snapshot_(snapshot), image_(image) {}

  const char* check_job() {
    const Vector<Process>& processes = snapshot_.processes;
    if (processes.empty() || processes.size() > kMaxProcesses) return "its number of processes";
    if (processes[0].zombie || processes[0].parent != 0) return "its first process";
    if (snapshot_.context.origin.command.empty()) return "its command line";
    if (snapshot_.host.monotonic < 0 || snapshot_.host.boottime < 0) return "its clocks";
    for (const Process& process : processes) {
      if (const char* fault = check_family(process)) return fault;
      if (const char* fault = process.zombie ? check_zombie(process) : check_living(process))
        return fault;
    }
    return nullptr;
  }

 private:
  enum class Use : uint8_t { kFree, kLivingProcess, kOther };

  bool claim(int id, Use use) {
    if (!is_id(id)) return false;
    auto place = std::lower_bound(ids_.begin(), ids_.end(), std::pair(id, Use::kFree));
    if (place != ids_.end() && place->first == id) return false;
    ids_.insert(place, {id, use});
    return true;
  }

  const char* check_family(const Process& process) {
    const bool has_parent =
        process.parent == 0 || std::binary_search(ids_.begin(), ids_.end(),
                                                  std::pair(process.parent, Use::kLivingProcess));
    if (process.exit_signal != 0 && !is_signal(process.exit_signal))
      return "a process's exit signal";
    if (!has_parent || !is_id_or_outside(process.group) || !is_id_or_outside(process.session) ||
        !claim(process.pid, process.zombie ? Use::kOther : Use::kLivingProcess)) {
      return "a process's ids";
    }
    return nullptr;
  }

  static const char* check_zombie(const Process& process) {
    const bool bare =
        process.mappings.empty() && process.threads.empty() && process.descriptors.empty();
    return bare && process.parent != 0 ? nullptr : "a process that had ended";
  }

  const char* check_living(const Process& process) {
    if (process.threads.empty()) return "a process without threads";
    for (const Thread& thread : process.threads) {
      const bool is_main = thread.tid == process.pid && &thread == process.threads.data();
      if (!is_main && !claim(thread.tid, Use::kOther)) return "a thread's id";
      if (!are_signals(thread.pending)) return "a pending signal";
    }
    if (!are_signals(process.pending)) return "a pending signal";
    for (const SignalAction& action : process.actions) {
      if (!is_signal(action.signal)) return "a signal handler";
    }
    for (const PosixTimer& timer : process.timers.posix) {
      if (timer.id < 0 || timer.id > kHighestTimerId) return "a timer's id";
    }
    if (process.program_content > image_.content_count()) return "a program's content";
    if (const char* fault = check_descriptors(process)) return fault;
    return check_memory(process);
  }

  static bool are_signals(const Vector<PendingSignal>& signals) {
    return std::all_of(signals.begin(), signals.end(), [](const PendingSignal& pending) {
      return is_signal(pending.signal) && pending.info.size() == sizeof(siginfo_t);
    });
  }

  const char* check_descriptors(const Process& process) const {
    int previous = -1;
    for (const Descriptor& descriptor : process.descriptors) {
      if (descriptor.number <= previous || descriptor.number > kHighestDescriptor ||
          descriptor.stream < -1 || descriptor.stream > 2 ||
          descriptor.open_file > snapshot_.open_files.size() ||
          (descriptor.open_file == kNoOpenFile && descriptor.stream < 0)) {
        return "a descriptor";
      }
      previous = descriptor.number;
    }
    return nullptr;
  }

  const char* check_memory(const Process& process) const {
    Range unused{0, kUserSpaceEnd};
    for (const Mapping& mapping : process.mappings) {
      if (mapping.range.empty() || !mapping.range.page_aligned() ||
          !unused.contains(mapping.range)) {
        return "a mapping's addresses";
      }
      unused.start = mapping.range.end;
      if (const char* fault = check_mapping(mapping)) return fault;
    }
    const MemoryBounds& bounds = process.bounds;
    for (Range range :
         {bounds.code, bounds.data, bounds.heap, bounds.arguments, bounds.environment}) {
      if (!Range{0, kUserSpaceEnd}.contains(range)) return "the bounds of a segment";
    }
    return nullptr;
  }

  const char* check_mapping(const Mapping& mapping) const {
    const Range offsets{0, mapping.range.size()};
    if (mapping.backing > Backing::kMarker || mapping.offset % kPageSize != 0 ||
        (mapping.protection & ~(PROT_READ | PROT_WRITE | PROT_EXEC)) != 0 ||
        !are_ordered_within(mapping.changed, offsets) ||
        !are_ordered_within(mapping.guards, offsets) ||
        !are_ordered_within(mapping.scratch, offsets) ||
        !are_ordered_within(mapping.exclusive, offsets) ||
        mapping.content_offset % kPageSize != 0 ||
        mapping.content_offset >= storage::kLargeBlockSize ||
        (mapping.content_offset != 0 && mapping.backing != Backing::kAnonymous)) {
      return "a mapping";
    }
    if (mapping.content != kNoContent &&
        !image_.fills(mapping.content,
                      {mapping.content_offset, mapping.content_offset + offsets.end})) {
      return "a mapping's content";
    }
    if (mapping.open_file > snapshot_.open_files.size() ||
        (mapping.backing == Backing::kFile && mapping.open_file == kNoOpenFile)) {
      return "a mapping's file";
    }
    return nullptr;
  }

  const Snapshot& snapshot_;
  const ImageReader& image_;
  Vector<std::pair<int, Use>> ids_;
};

}  // namespace

Result<Snapshot> read_snapshot(const ImageReader& image) {
  return decode_snapshot(image.record(), image);
}

Result<Snapshot> decode_snapshot(ByteView record, const ImageReader& image) {
  Result<Snapshot> snapshot = decode<Snapshot>(record);
  const char* fault =
      snapshot.ok() ? SnapshotValidator(*snapshot, image).check_job() : "its record";
  if (fault == nullptr) return snapshot;
  return failure(quote(image.path()), " is damaged: ", fault,
                 " cannot be right; use another copy of the image");
}

}  // namespace cr
