// Compares two images of a job, for `ckpt diff`.
#pragma once

#include "cli/analysis/segments.h"

namespace cr {

struct SegmentChange {
  const Process* process = nullptr;
  Text kind;  // With `name`, it identifies the Segment; see segments.h.
  String name;
  Usage before;
  Usage after;

  int64_t growth() const { return static_cast<int64_t>(after.used - before.used); }
  int64_t mapped_growth() const { return static_cast<int64_t>(after.mapped - before.mapped); }
};

// A descriptor, thread or process that only one of the images has.
struct ListItem {
  int pid = 0;
  int number = 0;  // The descriptor's number, the thread's id or the process's id.
  String name;
  String key = {};  // Equal for the same item in both images.
};

struct ListChanges {
  Vector<ListItem> added;
  Vector<ListItem> removed;
};

struct Comparison {
  int64_t elapsed = 0;             // In wall-clock nanoseconds; negative if the images are swapped.
  Vector<SegmentChange> segments;  // The segments that changed, the largest growth first.
  ListChanges processes;
  ListChanges threads;
  ListChanges descriptors;

  int64_t growth() const;
  int64_t per_hour(int64_t bytes) const;
};

Result<Comparison> compare(const SavedJob& before, const SavedJob& after);
// Adds the changes on one more node of the same job.
Status compare_further(Comparison& comparison, const SavedJob& before, const SavedJob& after);

}  // namespace cr
