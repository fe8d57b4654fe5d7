#include "cli/launch/step_log.h"

#include <unistd.h>

#include "cli/launch/identity.h"
#include "cli/launch/image_lock.h"

namespace cr {

StepLog::StepLog(const JobContext& context)
    : path_(path_of(context.image)),
      job_(context.scheduler_job),
      command_hash_(hash_of_step(context)) {
  const std::optional<Text> id = find_variable(environ, "SLURM_JOB_ID");
  if (id && find_variable(environ, "SLURM_ARRAY_JOB_ID")) job_number_ = cat(" as ", printable(*id));
}

String StepLog::path_of(const String& image) { return sidecar_path(image, "done"); }

std::optional<Vector<String>> StepLog::jobs_in(const String& path) {
  if (!S_ISREG(status_of(path, AT_SYMLINK_NOFOLLOW).value_or({}).st_mode)) return std::nullopt;
  const String lines = read_file(path).value_or({});
  if (!lines.starts_with("line ")) return std::nullopt;
  Vector<String> jobs;
  for (Text rest = lines; !rest.empty();) {
    const Text line = take_until(rest, '\n');
    const size_t start = line.find(" in ");
    if (start != Text::npos) jobs.emplace_back(line.substr(0, line.find(" as ")).substr(start + 4));
  }
  return jobs;
}

bool StepLog::has(Text event) const {
  const String lines = read_file(path_).value_or({});
  // An older ckpt wrote its lines without `job_number_`.
  return !job_.empty() && (lines.find(line_for(event, job_number_)) != String::npos ||
                           lines.find(line_for(event, "")) != String::npos);
}

Status StepLog::add(Text event) const {
  if (job_.empty()) return {};
  // Keep the lines of other scheduler jobs, which may be waiting in the queue.
  CR_ASSIGN(const Fd file, open_file(path_, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0600));
  CR_TRY(write_all(file.get(), bytes_of(line_for(event, job_number_)), path_));
  return check(sys(SYS_fsync, file.get()), "cannot sync ", quote(path_));
}

String StepLog::line_for(Text event, Text job_number) const {
  return cat("line ", Hex{command_hash_}, ' ', event, " in ", job_, job_number, '\n');
}

}  // namespace cr
