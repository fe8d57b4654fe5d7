#include "cli/launch/finished_line.h"

#include "ckpt/state/files/undo/displaced_files.h"
#include "ckpt/state/paths/ownership.h"
#include "ckpt/sys/clock.h"
#include "cli/launch/identity.h"

namespace cr {

void report_skipped_line(const JobContext& context, int64_t finished_at) {
  write_log_line(
      "", cat(quote_line(context.origin.command), " has already finished; --fresh runs it again"));
  for (const String& word : context.origin.command) {
    const FileStatus file = status_of(word).value_or({});
    // A file server dates the job's last writes by its own clock, and late.
    if (S_ISREG(file.st_mode) && to_nanoseconds(file.st_mtim) - kSecond > finished_at)
      log_warning(quote(word), " has changed since the line finished");
  }
}

Status keep_output_of_finished_line(const JobContext& context) {
  const Settings& settings = context.settings;
  DisplacedFiles displaced(displaced_directory(context.image));
  String copies;
  for (const String& stream : {settings.stdout_file, settings.stderr_file}) {
    const FileStatus status = status_of(stream).value_or({});
    if (!S_ISREG(status.st_mode) || status.st_size == 0) continue;
    const Result<ReadableFile> file = open_readable(stream, stream);
    const Result<String> kept = file.ok() ? displaced.keep(*file, 0) : file.error();
    if (!kept.ok()) {
      return failure("the line has finished before, and its output cannot be kept: ",
                     kept.error().message, "; move ", quote(stream), " away");
    }
    const String copy = cat("; the old ", quote(stream), " is now ", quote(*kept));
    if (copy != copies) copies += copy;
  }
  const String message =
      cat(quote_line(context.origin.command), " has finished before, and starts over",
          settings.fresh ? "" : " (--once would skip it)", copies);
  if (!copies.empty()) write_log_line("", message);
  if (copies.empty()) log_info(message);
  return {};
}

}  // namespace cr
