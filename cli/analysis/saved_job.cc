#include "cli/analysis/saved_job.h"

#include <algorithm>

namespace cr {

Result<SavedJob> SavedJob::open(const std::string& path) {
  CR_ASSIGN(ImageReader image, ImageReader::open(String(path)));
  CR_ASSIGN(Snapshot snapshot, read_snapshot(image));
  return SavedJob{std::move(image), std::move(snapshot)};
}

Result<SavedJob> SavedJob::open_part(size_t index) const {
  if (index == 0) return open(std::string(image.path()));
  const Manifest& manifest = snapshot.manifest;
  const String path = locate_part(image.path(), manifest, index);
  CR_ASSIGN(ImageReader part, cr::open_part(path, manifest.parts[index].header));
  CR_ASSIGN(Snapshot record, read_snapshot(part));
  return SavedJob{std::move(part), std::move(record)};
}

Result<SavedJob> SavedJob::open_rank(const std::string& path, Text rank) {
  CR_ASSIGN(SavedJob job, open(path));
  const int64_t wanted = parse_unsigned(trim(rank)) ? parse_signed(trim(rank)).value_or(-2) : -2;
  if (std::ranges::count(job.snapshot.processes, wanted, &Process::rank) != 0) return job;
  const Vector<SavedPart>& parts = job.snapshot.manifest.parts;
  for (size_t index = 1; index < parts.size(); index++) {
    if (std::ranges::count(parts[index].ranks, wanted) != 0) return job.open_part(index);
  }
  return failure(quote(path), " has no MPI rank ", quote(rank), "; 'ckpt inspect' lists its ranks");
}

uint64_t SavedJob::file_size() const { return status_of(image.fd()).value_or({}).st_size; }

const OpenFile* SavedJob::open_file(OpenFileId id) const {
  if (id == kNoOpenFile || id > snapshot.open_files.size()) return nullptr;
  return &snapshot.open_files[id - 1];
}

int64_t time_between(int64_t earlier, int64_t later) {
  int64_t difference = 0;
  return __builtin_sub_overflow(later, earlier, &difference) || difference == INT64_MIN
             ? 0
             : difference;
}

}  // namespace cr
