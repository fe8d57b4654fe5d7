#include "cli/analysis/saved_job.h"

namespace cr {

Result<SavedJob> SavedJob::open(const std::string& path) {
  CR_ASSIGN(ImageReader image, ImageReader::open(String(path)));
  CR_ASSIGN(Snapshot snapshot, read_snapshot(image));
  return SavedJob{std::move(image), std::move(snapshot)};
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
