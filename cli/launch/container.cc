#include "cli/launch/container.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <set>

#include "ckpt/job/scheduler.h"
#include "ckpt/proc/processes.h"
#include "ckpt/proc/stat.h"
#include "ckpt/protocol/recognition.h"
#include "ckpt/protocol/request.h"
#include "ckpt/sys/channel.h"
#include "cli/host/program.h"
#include "cli/launch/container_line.h"
#include "cli/launch/hash.h"
#include "cli/launch/installation.h"
#include "cli/launch/other_node.h"
#include "cli/launch/slurm_watcher.h"
#include "supervisor/keeper_channel.h"

namespace cr {
namespace {

// Where the container sees ckpt. The installed path could hide the container's own /usr.
constexpr Text kInnerCommand = "/.ckpt/bin/ckpt";
constexpr Text kInnerLibraries = "/.ckpt/lib";
constexpr int64_t kStartPollInterval = 10 * kMillisecond;

String csv_field(Text name, Text value) {
  String field = cat('"', name, '=');
  for (const char letter : value) field.append(letter == '"' ? 2 : 1, letter);
  return field + '"';
}

// An image file that was copied keeps its size, and one that was built again hardly does.
String container_id(const ContainerLine& line, const JobContext& context) {
  const FileStatus image = status_of(line.image).value_or({});
  return cat(Hex{hash_of(context.origin.relative_command)}, '-',
             S_ISREG(image.st_mode) ? image.st_size : 0);
}

// Everything up to the arguments of the ckpt command in the container.
Result<Vector<String>> container_prefix(const ContainerLine& line, const JobContext& context) {
  Vector<String> words = line.launcher;
  const auto bind = [&](Text source, Text target, Text flags = {}) {
    words.insert(words.end(), {"--mount", cat("type=bind,", csv_field("source", source), ',',
                                              csv_field("destination", target), flags)});
  };
  CR_ASSIGN(const String command, read_link("/proc/self/exe"));
  CR_ASSIGN(const String runtime, installed_file("lib/libckpt.so"));
  bind(command, kInnerCommand, ",ro");
  bind(directory_name(runtime), kInnerLibraries, ",ro");
  // Otherwise these files could land in a directory that vanishes with the container.
  std::set<String> directories;
  for (const String& path :
       {context.image, context.settings.stdout_file, context.settings.stderr_file}) {
    if (path.empty()) continue;
    CR_ASSIGN(const String absolute, absolute_path(path));
    directories.emplace(directory_name(absolute));
  }
  for (const String& directory : directories) {
    CR_TRY(status_of(directory));
    if (directory != "/" && directory != "/dev") bind(directory, directory);
  }
  // --cleanenv would hide which job of the scheduler this is.
  for (const String& entry : slurm_environment(environ)) {
    if (entry.starts_with("SLURM_JOB") || entry.starts_with("SLURM_ARRAY") ||
        entry.starts_with("SLURM_RESTART"))
      words.insert(words.end(), {"--env", entry});
  }
  words.insert(words.end(), line.options.begin(), line.options.end());
  words.insert(words.end(), {line.image, String(kInnerCommand)});
  return words;
}

// All options go on the command line, where --cleanenv cannot remove them.
Result<Vector<String>> supervisor_options(const JobContext& context, const Launch& launch) {
  const Settings& settings = launch.settings;
  Vector<String> words = {cat("--image=", context.image)};
  for (const auto& [name, value] : launch.invocation.options) {
    if (name == "image" || name == "stdout" || name == "stderr") continue;
    if (!find_option(name)->value_name.empty()) words.push_back(cat("--", name, '=', value));
  }
  for (const auto& [name, path] : {std::pair("--stdout=", settings.stdout_file),
                                   std::pair("--stderr=", settings.stderr_file)}) {
    if (path.empty()) continue;
    CR_ASSIGN(const String absolute, absolute_path(path));
    words.push_back(cat(name, absolute));
  }
  if (settings.fresh) words.emplace_back("--fresh");
  if (settings.once) words.emplace_back("--once");
  if (settings.io_uring) words.emplace_back("--io-uring");
  if (settings.no_journal) words.emplace_back("--no-journal");
  return words;
}

Result<int> start_container(const String& program, const Vector<String>& command,
                            const Launch& launch, bool is_silent) {
  const int pid = fork();
  if (pid < 0) return system_failure(-errno, "cannot start a process");
  if (pid > 0) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const OptionSpec& spec : option_specs()) unsetenv(variable_for(spec.name).c_str());
  if (is_silent) {
    const int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null, stream);
  }
  set_action(SIGCHLD, launch.caller_child_action);
  change_signal_mask(SIG_SETMASK, launch.caller_mask);
  exit_with(execute(program, command));
}

// Returns 0 until the supervisor can take signals. It is the first process with the marker that
// has ckpt's name in the container.
int find_supervisor(int container) {
  for (const int pid : list_descendants(container)) {
    if (read_proc_file(pid, "cmdline").starts_with(kInnerCommand) &&
        look_for_marker(pid) == MarkerPresence::kPresent)
      return pid;
  }
  return 0;
}

// Unless it is set-uid, Apptainer reads an image file through a FUSE server among its children.
void warn_of_fuse_server(int container) {
  if (scheduler_job(environ).empty()) return;
  for (const int pid : list_descendants(container)) {
    if (!read_stat(pid).value_or({}).name.starts_with("squashfuse")) continue;
    return log_warning(
        "the container's files come from squashfuse, which the scheduler's TERM also ends, so the "
        "save at a preemption may fail; add --unsquash after 'exec', or rely on --every");
  }
}

// Passes signals on until the container ends, and returns its wait status. Triggers and requests
// stay pending until there is a supervisor, because they would kill Apptainer.
Result<int> relay_signals(int container, SignalSet relayed, SignalSet held, int& supervisor) {
  for (int status = 0;;) {
    if (waitpid(container, &status, WNOHANG) == container) return status;
    if (supervisor == 0) {
      supervisor = find_supervisor(container);
      if (supervisor != 0) warn_of_fuse_server(container);
    }
    // A wait in sigwait() would show the control signal as unblocked, and `ckpt save` would then
    // not dare to send it.
    const SignalSet awaited = supervisor != 0 ? relayed : relayed & ~held;
    CR_ASSIGN(const Fd queue, checked_fd(sys(SYS_signalfd4, -1, &awaited, sizeof awaited,
                                             SFD_CLOEXEC | SFD_NONBLOCK),
                                         "cannot make a descriptor for signals"));
    wait_readable(queue.get(), supervisor != 0 ? kMinute : kStartPollInterval);
    while (const std::optional<ReceivedSignal> received = next_signal(queue.get())) {
      if (received->code == SI_KERNEL) continue;  // The terminal has signalled the whole group.
      if (received->signal != kControlSignal) {
        kill(supervisor != 0 ? supervisor : container, received->signal);
      } else if (const std::optional<Request> request = as_request(received->info())) {
        send_request(supervisor, *request);
      }
    }
  }
}

}  // namespace

Error run_in_container(const JobContext& context, const Launch& launch) {
  CR_ASSIGN(const ContainerLine line, parse_container_line(context.origin.command));
  CR_ASSIGN(const String program, find_program(line.launcher[0]));
  CR_ASSIGN(Vector<String> prefix, container_prefix(line, context));
  CR_ASSIGN(const Vector<String> options, supervisor_options(context, launch));
  const String reports = cat(directory_name(context.image), "/.ckpt-", Hex{random_nonce()}, '-');
  Vector<String> command = prefix;
  command.insert(command.end(), {"run", cat("--", kReportOption, '=', reports),
                                 cat("--", kContainerOption, '=', container_id(line, context))});
  command.insert(command.end(), options.begin(), options.end());
  command.emplace_back("--");
  command.insert(command.end(), line.program.begin(), line.program.end());

  // The terminal stops and continues the whole process group, this process included.
  const SignalSet relayed = kAllSignals & ~(signal_bit(SIGTSTP) | signal_bit(SIGTTIN) |
                                            signal_bit(SIGTTOU) | signal_bit(SIGCONT));
  const SignalSet held =
      context.settings.evict_on | context.settings.save_on | signal_bit(kControlSignal);
  change_signal_mask(SIG_BLOCK, relayed);
  set_action(SIGCHLD, {});
  start_slurm_watcher(context);
  CR_ASSIGN(const int container, start_container(program, command, launch, false));
  int supervisor = 0;
  CR_ASSIGN(const int status, relay_signals(container, relayed, held, supervisor));
  const auto take_report = [&](Text outcome) { return unlink(cat(reports, outcome).c_str()) == 0; };
  const JobEnd end{.wait_status = status, .evicted = take_report(kReportEvicted)};
  if (take_report(kReportWrongHost)) requeue_for_another_node(context, StepLog(context), {});
  if (end.evicted || supervisor != 0 || status == 0 || WIFSIGNALED(status))
    exit_like_job(end, context);

  // Either the job has failed at once, or ckpt has not started. Asking for its version tells which.
  prefix.emplace_back("--version");
  CR_ASSIGN(const int trial, start_container(program, prefix, launch, true));
  CR_ASSIGN(const int trial_status, relay_signals(trial, relayed, held, supervisor));
  if (trial_status == 0 || WIFSIGNALED(trial_status)) exit_like_job(end, context);
  return failure("ckpt could not start in the container ", quote(line.image),
                 ", for the reason above. If that is a missing file or version of glibc, use a "
                 "container with glibc 2.28 or later, and ckpt's tarball, which needs no more");
}

void report_to_outside(Text prefix, Text outcome) {
  const Result<Fd> file = open_file(cat(prefix, outcome), O_WRONLY | O_CREAT | O_EXCL, 0600);
  if (!file.ok()) log_warning("the job will not be requeued: ", file.error().message);
}

}  // namespace cr
