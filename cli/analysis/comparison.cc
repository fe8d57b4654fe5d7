#include "cli/analysis/comparison.h"

#include <algorithm>
#include <map>
#include <set>

#include "ckpt/sys/clock.h"

namespace cr {
namespace {

// One process as one image has it. `process` is null if that image lacks the process.
struct Side {
  const SavedJob& job;
  const Process* process;
};

Vector<ListItem> descriptors_of(Side side) {
  Vector<ListItem> list;
  for (const Descriptor& descriptor : side.process->descriptors) {
    const OpenFile* file = side.job.open_file(descriptor.open_file);
    // A standard stream counts as unchanged, whichever file each run had there.
    const bool named = file != nullptr && descriptor.stream < 0;
    const String name = named ? file->label : "standard stream";
    // A restart gives pipes and sockets new inode numbers, which the kernel prints as "pipe:[123]".
    list.push_back({side.process->pid, descriptor.number, name,
                    cat(descriptor.number, ' ', Text(name).substr(0, name.find(":[")))});
  }
  return list;
}

Vector<ListItem> threads_of(Side side, bool same_run) {
  Vector<ListItem> list;
  for (const Thread& thread : side.process->threads) {
    // A restart may change a thread's id, but not the address of its TLS. Within one run the id is
    // the better key, because a later thread may reuse the address.
    const uint64_t identity = same_run ? thread.tid : thread.registrations.thread_pointer;
    const bool is_main = thread.tid == side.process->pid;
    list.push_back({side.process->pid, thread.tid, thread.name, cat(is_main ? 0 : identity)});
  }
  return list;
}

// Appends to `to` each of `items` whose key is not among those of `others`.
void add_missing(Vector<ListItem>& to, const Vector<ListItem>& items,
                 const Vector<ListItem>& others) {
  std::set<Text> known;
  for (const ListItem& other : others) known.insert(other.key);
  for (const ListItem& item : items) {
    if (!known.contains(item.key)) to.push_back(item);
  }
}

void compare_lists(ListChanges& changes, const Vector<ListItem>& before,
                   const Vector<ListItem>& after) {
  add_missing(changes.added, after, before);
  add_missing(changes.removed, before, after);
}

Status compare_segments(Vector<SegmentChange>& changes, Side before, Side after) {
  std::map<std::pair<Text, String>, SegmentChange> paired;
  for (const auto& [side, usage] :
       {std::pair(before, &SegmentChange::before), std::pair(after, &SegmentChange::after)}) {
    if (side.process == nullptr) continue;
    CR_ASSIGN(const Vector<Segment> segments, read_segments(side.job, *side.process));
    for (const Segment& segment : segments) {
      SegmentChange& change = paired[{segment.kind, segment.name}];
      change.process = after.process != nullptr ? after.process : before.process;
      change.kind = segment.kind;
      change.name = segment.name;
      change.*usage = segment.usage;
    }
  }
  for (auto& [key, change] : paired) {
    if (change.growth() != 0 || change.mapped_growth() != 0) changes.push_back(std::move(change));
  }
  return {};
}

Status compare_process(Comparison& comparison, Side before, Side after) {
  if (before.process == nullptr) {
    const Process& process = *after.process;
    comparison.processes.added.push_back({process.pid, process.pid, process.name});
  } else if (after.process == nullptr) {
    const Process& process = *before.process;
    comparison.processes.removed.push_back({process.pid, process.pid, process.name});
  } else {
    const bool same_run =
        before.job.snapshot.context.restart_count == after.job.snapshot.context.restart_count;
    compare_lists(comparison.threads, threads_of(before, same_run), threads_of(after, same_run));
    compare_lists(comparison.descriptors, descriptors_of(before), descriptors_of(after));
  }
  return compare_segments(comparison.segments, before, after);
}

}  // namespace

int64_t Comparison::growth() const {
  uint64_t sum = 0;
  for (const SegmentChange& change : segments) sum += change.growth();
  return static_cast<int64_t>(sum);
}

int64_t Comparison::per_hour(int64_t bytes) const {
  if (elapsed == 0) return 0;
  const double rate = static_cast<double>(bytes) * 60 * kMinute / static_cast<double>(elapsed);
  return static_cast<int64_t>(std::clamp(rate, -1e18, 1e18));
}

Result<Comparison> compare(const SavedJob& before, const SavedJob& after) {
  Comparison comparison;
  comparison.elapsed = time_between(before.snapshot.host.realtime, after.snapshot.host.realtime);
  CR_TRY(compare_further(comparison, before, after));
  return comparison;
}

Status compare_further(Comparison& comparison, const SavedJob& before, const SavedJob& after) {
  // Processes are paired by id. Only the leader's id can change at a restart, so it gets the key 0.
  const auto key = [](const SavedJob& job, const Process& process) {
    return &process == job.snapshot.processes.data() ? 0 : process.pid;
  };
  std::map<int, std::pair<const Process*, const Process*>> pairs;
  for (const Process& each : before.snapshot.processes) pairs[key(before, each)].first = &each;
  for (const Process& each : after.snapshot.processes) pairs[key(after, each)].second = &each;
  for (const auto& [pid, pair] : pairs) {
    CR_TRY(compare_process(comparison, {before, pair.first}, {after, pair.second}));
  }
  std::stable_sort(comparison.segments.begin(), comparison.segments.end(),
                   [](const SegmentChange& a, const SegmentChange& b) {
                     return std::pair(a.growth(), a.mapped_growth()) >
                            std::pair(b.growth(), b.mapped_growth());
                   });
  return {};
}

}  // namespace cr
