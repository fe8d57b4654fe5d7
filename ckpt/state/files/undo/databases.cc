#include "ckpt/state/files/undo/databases.h"

#include "ckpt/base/sort_unique.h"
#include "ckpt/state/files/common/saved_file.h"
#include "ckpt/sys/clock.h"

namespace cr {
namespace {

constexpr Text kSuffixes[] = {"-journal", "-wal", "-shm"};

// Whether the file was modified after the checkpoint. Used for files that the job has not changed.
bool has_new_date(const String& path, const RestoreContext& restore_context,
                  const SavedFiles& saved) {
  const Result<FileStatus> status = status_of(path);
  if (!status.ok() || !S_ISREG(status->st_mode)) return false;
  const int64_t modified = to_nanoseconds(status->st_mtim);
  const auto held = std::ranges::find(saved.files, path, &SavedFile::path);
  return held != saved.files.end() ? modified != held->fingerprint.modified
                                   : modified > restore_context.snapshot.host.realtime;
}

}  // namespace

Text database_of(Text path) {
  for (const Text suffix : kSuffixes) {
    if (path.ends_with(suffix)) return path.substr(0, path.size() - suffix.size());
  }
  return path;
}

Vector<String> find_shared_databases(const RestoreContext& restore_context,
                                     const FoundJournal& journal,
                                     std::span<const PlannedChange> plan) {
  Vector<String> databases;
  Vector<String> left;
  Vector<String> planned;
  for (const PlannedChange& change : plan) {
    const Text database = database_of(change.path);
    if (database != change.path) databases.emplace_back(database);
    if (change.action == PlannedChange::kLeave) left.emplace_back(database);
    planned.push_back(change.path);
  }
  if (databases.empty()) return databases;
  for (Vector<String>* paths : {&databases, &left, &planned}) sort_and_deduplicate(*paths);
  const SavedFiles saved = saved_files_of(restore_context.snapshot);
  // In a copy of the job's directory, every file may have a new date.
  const bool dates_count = !journal.epochs[0].copied_at();
  std::erase_if(databases, [&](const String& database) {
    return !std::ranges::binary_search(left, database) &&
           !(dates_count && !std::ranges::binary_search(planned, database) &&
             has_new_date(database, restore_context, saved));
  });
  return databases;
}

bool is_in_shared_database(const FoundJournal& journal, Text path) {
  return std::binary_search(journal.shared_databases.begin(), journal.shared_databases.end(),
                            database_of(path), std::less<Text>());
}

}  // namespace cr
