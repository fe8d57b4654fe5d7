#include "cli/report/overview.h"

#include <sys/mman.h>

#include <algorithm>
#include <set>

#include "ckpt/state/descriptors.h"

namespace cr {
namespace {

Storage measure_storage(const SavedJob& job) {
  const auto rest_of = [](uint64_t whole, uint64_t part) { return whole - std::min(whole, part); };
  Storage storage;
  for (const Process& process : job.snapshot.processes) {
    storage.memory += total_usage(job, process).stored;
  }
  for (const SymbolFile& file : job.snapshot.symbols) {
    storage.symbols += job.info(file.content).stored_bytes;
  }
  uint64_t contents = 0;
  for (ContentId id = 1; id <= job.image.content_count(); id++)
    contents += job.info(id).stored_bytes;
  storage.files = rest_of(contents, storage.memory + storage.symbols);
  storage.other = rest_of(job.file_size(), contents);
  return storage;
}

Vector<String> list_needed_files(const SavedJob& job) {
  std::set<String> paths;
  const auto add = [&](OpenFileId id) {
    const OpenFile* file = job.open_file(id);
    if (file != nullptr && file->label.starts_with('/') && !file->label.ends_with(" (deleted)")) {
      paths.insert(file->label);
    }
  };
  for (const Process& process : job.snapshot.processes) {
    for (const Descriptor& descriptor : process.descriptors) {
      if (descriptor.stream < 0) add(descriptor.open_file);
    }
    for (const Mapping& mapping : process.mappings) {
      if (!mapping.deleted) add(mapping.open_file);
    }
  }
  return {paths.begin(), paths.end()};
}

}  // namespace

Result<Overview> make_overview(const SavedJob& job, bool with_backtraces) {
  Overview overview{
      .job = job,
      .storage = measure_storage(job),
      .needs_namespaces = job.snapshot.processes.size() > 1 || needs_private_ipc(job.snapshot),
      .needed_files = list_needed_files(job)};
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
