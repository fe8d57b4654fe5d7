#include "cli/analysis/comparison.h"

#include <algorithm>
#include <map>
#include <set>

#include "ckpt/sys/clock.h"

namespace cr {
namespace {

// One process as one image has it. `process` is null if it is not there.
struct Side {
  const SavedJob& job;
  const Process* process;
};

Vector<TurnoverItem> descriptors_of(Side side) {
  Vector<TurnoverItem> list;
  for (const Descriptor& descriptor : side.process->descriptors) {
    const OpenFile* file = side.job.open_file(descriptor.open_file);
    // A standard stream is the same one, whatever each restarter had there.
    const bool named = file != nullptr && descriptor.stream < 0;
    list.push_back({side.process->pid, descriptor.number, named ? file->label : "standard stream"});
  }
  return list;
}

Vector<TurnoverItem> threads_of(Side side) {
  Vector<TurnoverItem> list;
  for (const Thread& thread : side.process->threads) {
    list.push_back({side.process->pid, thread.tid, thread.name});
  }
  return list;
}

// Those of `these` whose key is not among `others`.
template <class Key>
void add_missing(Vector<TurnoverItem>& to, const Vector<TurnoverItem>& these,
                 const Vector<Key>& their_keys, const Vector<Key>& others) {
  const std::set<Key> known(others.begin(), others.end());
  for (size_t i = 0; i < these.size(); i++) {
    if (!known.contains(their_keys[i])) to.push_back(these[i]);
  }
}

template <class Key>
void add_turnover(Turnover& turnover, const Vector<TurnoverItem>& before,
                  const Vector<Key>& old_keys, const Vector<TurnoverItem>& after,
                  const Vector<Key>& new_keys) {
  add_missing(turnover.added, after, new_keys, old_keys);
  add_missing(turnover.removed, before, old_keys, new_keys);
}

void compare_descriptors(Turnover& turnover, Side before, Side after) {
  const auto keys = [](const Vector<TurnoverItem>& list) {
    Vector<String> made;
    for (const TurnoverItem& each : list) {
      // A restart gives pipes and sockets new inodes, which the kernel prints as "pipe:[123]".
      made.push_back(cat(each.number, ' ', Text(each.name).substr(0, each.name.find(":["))));
    }
    return made;
  };
  const Vector<TurnoverItem> old_list = descriptors_of(before);
  const Vector<TurnoverItem> new_list = descriptors_of(after);
  add_turnover(turnover, old_list, keys(old_list), new_list, keys(new_list));
}

void compare_threads(Turnover& turnover, Side before, Side after) {
  // A restart may change a thread's id but not where its TLS is; a later thread may reuse that.
  const bool same_run =
      before.job.snapshot.context.restart_count == after.job.snapshot.context.restart_count;
  const auto keys = [&](Side side) {
    Vector<uint64_t> made;
    for (const Thread& thread : side.process->threads) {
      const uint64_t identity = same_run ? thread.tid : thread.anchors.thread_pointer;
      made.push_back(thread.tid == side.process->pid ? 0 : identity);
    }
    return made;
  };
  add_turnover(turnover, threads_of(before), keys(before), threads_of(after), keys(after));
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
    compare_threads(comparison.threads, before, after);
    compare_descriptors(comparison.descriptors, before, after);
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
  // The leader's id may change at a restart, but those of a tree are kept.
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
  return comparison;
}

}  // namespace cr
