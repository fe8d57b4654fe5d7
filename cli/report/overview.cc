#include "cli/report/overview.h"

#include <sys/mman.h>

#include <algorithm>

#include <set>

#include "ckpt/state/descriptors.h"

namespace cr {
namespace {

StorageBreakdown measure_storage(const SavedJob& job) {
  const auto rest_of = [](uint64_t whole, uint64_t part) { return whole - std::min(whole, part); };
  StorageBreakdown storage;
  std::set<ContentId> of_mappings;  // Processes can have a content in common.
  for (const Process& process : job.snapshot.processes) {
    for (const Mapping& mapping : process.mappings) of_mappings.insert(mapping.content);
  }
  for (const ContentId id : of_mappings) storage.memory += job.image.info(id).stored_bytes;
  for (const SymbolFile& file : job.snapshot.symbols) {
    storage.symbols += job.image.info(file.content).stored_bytes;
  }
  uint64_t contents = 0;
  for (ContentId id = 1; id <= job.image.content_count(); id++)
    contents += job.image.info(id).stored_bytes;
  storage.files = rest_of(contents, storage.memory + storage.symbols);
  storage.other = rest_of(job.file_size(), contents);
  return storage;
}

void list_files(Overview& overview) {
  for (const SavedFile& file : overview.files.files()) {
    if (!file.carried) {
      overview.needed_files.push_back(file.path);
      continue;
    }
    overview.carried_files.push_back({file.path, file.fingerprint.size});
    for (const FilePiece& piece : file.pieces) {
      overview.carried_files.back().stored += overview.job.image.info(piece.content).stored_bytes;
    }
  }
  std::sort(overview.needed_files.begin(), overview.needed_files.end());
  std::stable_sort(overview.carried_files.begin(), overview.carried_files.end(),
                   [](const CarriedFile& a, const CarriedFile& b) { return a.stored > b.stored; });
}

}  // namespace

Result<Overview> make_overview(const SavedJob& job, bool with_backtraces) {
  Overview overview{.job = job,
                    .files = FileIndex(job.snapshot),
                    .storage = measure_storage(job),
                    .needs_namespaces = needs_private_ipc(job.snapshot)};
  list_files(overview);
  overview.nodes = report_nodes(job);
  CR_ASSIGN(overview.undo, report_undo(job));
  for (const Process& process : job.snapshot.processes) {
    overview.memory_needed += total_usage(job, process).used;
    overview.processes.push_back({process});
    CR_ASSIGN(overview.processes.back().segments, read_segments(job, process));
    if (with_backtraces) {
      CR_ASSIGN(overview.processes.back().backtraces, read_backtraces(job, process));
    }
  }
  return overview;
}

String permissions(const Mapping& mapping) {
  const auto letter = [&](uint32_t bit, char set) { return mapping.protection & bit ? set : '-'; };
  return cat(letter(PROT_READ, 'r'), letter(PROT_WRITE, 'w'), letter(PROT_EXEC, 'x'),
             mapping.shared ? 's' : 'p');
}

String access_mode(const OpenFile& file) {
  if ((file.flags & O_PATH) != 0) return "path";
  const int mode = file.flags & O_ACCMODE;
  const Text writing = (file.flags & O_APPEND) != 0 ? "a" : "w";
  return cat(mode == O_WRONLY ? "" : "r", mode == O_RDONLY ? "" : writing);
}

}  // namespace cr
