#include "cli/launch/inputs.h"

#include <algorithm>
#include <set>

#include "ckpt/state/files/capture/scripts.h"
#include "ckpt/state/paths/ownership.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/clock.h"
#include "cli/host/program.h"
#include "cli/launch/hash.h"

namespace cr {
namespace {

// For a larger file, the hash covers this many bytes, spread evenly, and the modification time.
constexpr uint64_t kMaxHashed = uint64_t{1} << 30;
constexpr uint64_t kBlockSize = uint64_t{256} << 10;
constexpr int64_t kFileClockLag = 20 * kMillisecond;  // File dates come from a coarse clock.

String resolved(const String& path) { return real_path(absolute_path(path).value_or(path)); }

// Whether the restart takes the file back, under any of its names, or a symbolic link to it.
bool is_undone(const String& path, const FoundJournal& journal) {
  const String absolute = absolute_path(path).value_or(path);
  const String link = join_path(real_path(String(directory_name(absolute))), base_name(absolute));
  return journal.undoes(resolved(path)) || journal.undoes(link) || journal.undoes(absolute) ||
         std::ranges::binary_search(journal.undone_inodes, status_of(path).value_or({}).st_ino);
}

// Returns nothing unless `path` is a readable regular file. Paths under /proc, /sys and /dev/fd do
// not count, because their content does not last.
std::optional<Input> fingerprint(const String& path) {
  const Result<FileStatus> status = status_of(path);
  if (!status.ok() || !S_ISREG(status->st_mode)) return std::nullopt;
  for (Text prefix : {"/proc/", "/sys/", "/dev/fd/", "/dev/std"}) {
    if (path.starts_with(prefix)) return std::nullopt;
  }
  const Result<Fd> file = open_file(path, O_RDONLY);
  if (!file.ok()) return std::nullopt;
  Input input{.path = path, .size = static_cast<uint64_t>(status->st_size)};
  const uint64_t stride = (input.size + kMaxHashed - 1) / kMaxHashed * kBlockSize;
  if (input.size > kMaxHashed) input.hash = to_nanoseconds(status->st_mtim);
  Bytes block(std::min(kBlockSize, input.size));
  for (uint64_t offset = 0; offset < input.size; offset += stride) {
    const size_t size = read_at(file->get(), block, offset, path).value_or(0);
    input.hash = hash_of(text_of({block.data(), size}), input.hash);
  }
  return input;
}

// Whether --own names the file. Source code never counts as the job's own, even under --own '*'.
bool is_named_own(const String& path, const JobContext& context) {
  return !is_source_code(path) && Ownership(context, context.settings.own).names(resolved(path));
}

bool is_open_for_writing(const String& path, const RestoreContext& restore_context) {
  const String real = resolved(path);
  const Vector<OpenFile>& files = restore_context.snapshot.open_files;
  return std::any_of(files.begin(), files.end(), [&](const OpenFile& file) {
    return (file.flags & O_ACCMODE) != O_RDONLY && restore_context.relocate(file.label) == real;
  });
}

// The kernel does not record who wrote a file. So a data file that changed while the job ran counts
// as written by the job, but source code never does.
bool changed_during_run(const Input& input, const Snapshot& snapshot) {
  const Result<FileStatus> status = status_of(input.path);
  if (!status.ok() || input.edited || is_source_code(input.path)) return false;
  const int64_t changed = to_nanoseconds(status->st_mtim);
  return changed + kFileClockLag >= snapshot.context.origin.started_at &&
         changed < snapshot.host.realtime;
}

bool is_written_by_job(const Input& input, const RestoreContext& restore_context) {
  if (is_named_own(input.path, restore_context.context) ||
      is_open_for_writing(input.path, restore_context)) {
    return true;
  }
  if (!changed_during_run(input, restore_context.snapshot)) return false;
  log_warning("the input ", quote(input.path),
              " changed while the job ran, which is taken for the ",
              "job's own doing; if it was edited, start over with --fresh");
  return true;
}

Status check_edit(Input& input, Input now, Text role, const RestoreContext& restore_context) {
  const JobContext& context = restore_context.context;
  const String what =
      cat("the ", role, ' ', quote(now.path), " has been edited since the job began");
  if (context.settings.allow.program || (role == "input" && context.settings.allow.files)) {
    input = std::move(now);
    return {};
  }
  if (context.scheduler_job.empty() ||
      context.scheduler_job != restore_context.snapshot.context.scheduler_job) {
    return failure(what, ", and ", quote(context.image), " holds the old one; start over with ",
                   "--fresh, or resume all the same with --allow program");
  }
  log_warning(what, "; this is a requeue of ", context.scheduler_job, ", so the old one resumes");
  input.edited = true;
  return {};
}

}  // namespace

Vector<Input> record_inputs(const String& program, const JobContext& context) {
  Vector<Input> inputs = {fingerprint(program).value_or(Input{.path = program})};
  const Vector<String>& command = context.origin.relative_command;
  std::set<Text> seen = {context.settings.stdout_file, context.settings.stderr_file};
  for (size_t i = 1; i < command.size(); i++) {
    const Text word = command[i];
    // The whole argument, or the value in --input=FILE, in=FILE or @FILE.
    for (Text path : {word, word.substr(word.find_first_of("=@") + 1)}) {
      if (!seen.insert(path).second) continue;
      if (auto input = fingerprint(String(path))) inputs.push_back(std::move(*input));
    }
  }
  return inputs;
}

Status check_inputs(RestoreContext& restore_context) {
  Origin& origin = restore_context.context.origin;
  Vector<Input> kept;
  for (Input& input : origin.inputs) {
    // The program is the first input, and is always kept.
    const bool is_program = kept.empty();
    if (is_program && !origin.relative_command.empty()) {
      const String& name = origin.relative_command[0];
      const bool was_path = origin.command.at(0).find('/') != String::npos;
      input.path = was_path ? name : find_program(name).value_or(input.path);
    }
    // The job has changed this input since the checkpoint, and the restart will undo that change.
    if (is_undone(input.path, restore_context.journal)) {
      kept.push_back(input);
      continue;
    }
    // A file that is gone has not been edited, and the image carries the program.
    const std::optional<Input> now = fingerprint(input.path);
    if (now && (now->size != input.size || now->hash != input.hash)) {
      if (!is_program && is_written_by_job(input, restore_context)) continue;
      CR_TRY(check_edit(input, *now, is_program ? "program" : "input", restore_context));
    }
    kept.push_back(input);
  }
  origin.inputs = std::move(kept);
  return {};
}

}  // namespace cr
