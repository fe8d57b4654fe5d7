// Collects what `ckpt inspect` reports about a job, and renders it as text or as JSON.
#pragma once

#include "cli/analysis/backtrace.h"
#include "cli/analysis/file_index.h"
#include "cli/analysis/segments.h"
#include "cli/report/nodes_report.h"
#include "cli/report/undo_report.h"

namespace cr {

struct ProcessOverview {
  const Process& process;
  Vector<Segment> segments;
  Vector<Backtrace> backtraces;  // Empty unless they were asked for.
};

// How the size of the image divides among kinds of data.
struct StorageBreakdown {
  uint64_t memory = 0;
  uint64_t files = 0;  // Includes shared memory, and the bytes in pipes and sockets.
  uint64_t symbols = 0;
  uint64_t other = 0;  // The index, the record, and blocks that a later save has replaced.
};

// A file whose bytes are in the image.
struct CarriedFile {
  String path;
  uint64_t size = 0;    // The file's own size.
  uint64_t stored = 0;  // The bytes that it takes in the image.
};

struct Overview {
  const SavedJob& job;
  FileIndex files;
  StorageBreakdown storage;
  uint64_t memory_needed = 0;  // The sum of Usage::used over all processes.
  bool needs_namespaces = false;
  Vector<String> needed_files;        // The job's files that the image does not carry.
  Vector<CarriedFile> carried_files;  // Largest first.
  UndoReport undo;
  Vector<NodeReport> nodes;
  Vector<ProcessOverview> processes;
};

Result<Overview> make_overview(const SavedJob& job, bool with_backtraces);

String permissions(const Mapping& mapping);  // "rw-p"
String access_mode(const OpenFile& file);    // "r", "w", "rw", "a"

// `all` is the option --all. The text then shortens no list, and the JSON gains the record of each
// kind of state.
String overview_text(const Overview& overview, bool all);
Result<String> overview_json(const Overview& overview, bool all);

}  // namespace cr
