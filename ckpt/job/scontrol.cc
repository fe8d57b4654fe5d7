#include "ckpt/job/scontrol.h"

#include <sys/wait.h>
#include <unistd.h>

#include "ckpt/job/scheduler.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/task.h"

namespace cr {
namespace {

// Reads the output of the process `child`. Kills that process if it stays silent for a third of
// kControllerTimeout, which leaves time to try again.
String read_until_closed(int fd, int child) {
  String output;
  char piece[1024];
  while (wait_readable(fd, kControllerTimeout / 3)) {
    const long got = sys_retry(SYS_read, fd, piece, sizeof piece);
    if (got <= 0) return output;
    output.append(piece, got);
  }
  sys(SYS_kill, child, SIGKILL);
  return "no answer";
}

}  // namespace

Result<String> find_slurm_command(Text name, Environment environment) {
  const String path = cat(find_variable(environment, "PATH").value_or(""), ":/usr/bin");
  for (Text rest = path; !rest.empty();) {
    String program = cat(take_until(rest, ':'), '/', name);
    if (sys(SYS_faccessat, AT_FDCWD, program.c_str(), X_OK) == 0) return program;
  }
  return failure(name, " is not on the PATH");
}

// Signals stay blocked in the child, since Slurm is sending them to every process of the job.
Result<String> scontrol(const Vector<String>& command, Environment environment) {
  CR_ASSIGN(const String program, find_slurm_command(command[0], environment));
  const Vector<char*> arguments = c_strings(command);
  CR_ASSIGN(auto ends, Channel::pair());
  const SignalsBlocked blocked;
  set_action(SIGCHLD, {});
  const long child = raw_fork(SIGCHLD);
  CR_TRY(check(child, "cannot start ", command[0]));
  if (child == 0) {
    const long output = sys(SYS_fcntl, ends.second.fd(), F_DUPFD_CLOEXEC, 3);
    sys(SYS_dup3, output, STDOUT_FILENO, 0);
    sys(SYS_dup3, output, STDERR_FILENO, 0);
    sys(SYS_execve, program.c_str(), arguments.data(), environment);
    exit_process(kExitCannotRun);
  }
  ends.second = {};
  String output = read_until_closed(ends.first.fd(), static_cast<int>(child));
  int status = -1;
  sys_retry(SYS_wait4, child, &status, 0, nullptr);
  if (status != 0) return failure(command[0], " failed: ", printable(trim(output)));
  return output;
}

Text field_of(Text description, Text key) {
  // The job's name comes first and may contain anything, so the search starts after it.
  const size_t after_name = description.find(" UserId=");
  if (after_name != Text::npos) description.remove_prefix(after_name);
  while (!description.empty()) {
    Text word = take_word(description);
    if (take_until(word, '=') == key) return word;
  }
  return {};
}

std::optional<uint64_t> number_in(Text description, Text key) {
  return parse_unsigned(field_of(description, key));
}

Result<SlurmJob> show_own_job(Environment environment) {
  const String id = slurm_job_id(environment);
  Result<String> description = scontrol({"scontrol", "show", "job", id}, environment);
  // A job that an array task has submitted inherits that task's SLURM_ARRAY_ variables. The task
  // may still be there under another job id, or may be long gone.
  const String plain_id(find_variable(environment, "SLURM_JOB_ID").value_or(id));
  const bool is_another = description.ok()
                              ? !description->starts_with(cat("JobId=", plain_id, ' '))
                              : description.error().message.find("Invalid job id") != String::npos;
  if (id != plain_id && is_another) {
    CR_ASSIGN(String own, scontrol({"scontrol", "show", "job", plain_id}, environment));
    return SlurmJob{plain_id, std::move(own)};
  }
  if (!description.ok()) return description.error();
  return SlurmJob{id, std::move(*description)};
}

}  // namespace cr
