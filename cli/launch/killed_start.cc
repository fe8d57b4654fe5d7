#include "cli/launch/killed_start.h"

#include <sys/wait.h>

#include "ckpt/journal/directory.h"
#include "ckpt/state/files/undo/old_contents.h"
#include "ckpt/state/paths/ownership.h"
#include "cli/launch/put_back.h"
#include "cli/report/layout.h"

namespace cr {
namespace {

using namespace journal;

// A longer run has had no periodic saves, or they have failed. It may have finished work that it
// can go on from by its own means, as make does, and that work must stay.
constexpr int64_t kLongestRunToUndo = 15 * kMinute;

constexpr Text kKilled = "the last run was killed before its first checkpoint";

bool has_written(const Epoch& epoch) {
  return !epoch.all<NameRecord>().empty() ||
         std::ranges::any_of(epoch.all<FileRecord>(), [](const FileRecord* file) {
           return file->has(kWritten) && !file->has(kIgnored);
         });
}

// The journal keeps no old data before the first checkpoint. Undoing only a part of the changes
// could leave the files in a state that the job has never seen.
String find_reason_to_leave(const Epoch& epoch, const JobRecord& killed) {
  if (epoch.is_from_this_boot() && is_in_use(epoch.directory())) return "it has not quite ended";
  // Otherwise a job that is always killed early, and goes on from its own files, would never end.
  if (killed.follows_undone_run) return "the run before it was killed as early";
  if (killed.run_time > kLongestRunToUndo)
    return cat("they hold the work of ", human_duration(killed.run_time));
  if (epoch.is_damaged() || epoch.has(kOverflowed | kSpansNodes) ||
      !epoch.notes(NoteKind::kUnobservedProgram).empty() ||
      !epoch.notes(NoteKind::kUnrecordedChange).empty())
    return "ckpt does not know all that it has done to them";
  for (const FileRecord* file : epoch.all<FileRecord>()) {
    if (!file->is_new() && !file->has(kIgnored) && file->facts.size != 0 &&
        file->has(kWrittenInPlace | kWritableWithoutCalls))
      return cat("it has overwritten ", quote(file->head.text()));
  }
  for (const NameRecord* name : epoch.all<NameRecord>()) {
    const auto* before = epoch.find<FileRecord>(name->facts.before);
    if (before != nullptr && has_changed_name(*name, *before))
      return cat("it has replaced or removed ", quote(name->path()));
  }
  return {};
}

}  // namespace

bool is_killed_from_outside(int wait_status) {
  return wait_status == SIGKILL || wait_status == SIGHUP ||
         wait_status == W_EXITCODE(128 + SIGKILL, 0);
}

Result<KilledStart> undo_killed_start(const JobContext& context, const JobRecord& killed) {
  const std::optional<Epoch> epoch = find_first_epoch(context.image);
  // A closed epoch has ended in a checkpoint, whose image the user has removed.
  if (!epoch || epoch->has(kClosed) || (!epoch->has(kSpansNodes) && !has_written(*epoch)))
    return KilledStart::kNothingToUndo;
  if (const String reason = find_reason_to_leave(*epoch, killed); !reason.empty()) {
    log_warning(kKilled, ". The job starts over with its files as they are, since ", reason,
                "; check those that it appends to for repeated output");
    return KilledStart::kLeftWithWarning;
  }
  const PutBack put_back = put_files_back(context);
  if (put_back.is_unfinished) {
    return failure(kKilled, ", and its files cannot be put back: ", joined(put_back.problems, "; "),
                   "; --fresh starts over with the files as they are");
  }
  const String displaced = displaced_directory(context.image);
  write_log_line("", cat(kKilled, "; ckpt has put back its files", ", and the job starts over",
                         status_of(displaced).ok() ? cat("; see ", quote(displaced)) : String()));
  for (const String& problem : put_back.problems) log_warning(problem);
  return KilledStart::kUndone;
}

}  // namespace cr
