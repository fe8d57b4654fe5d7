// ckpt agent: joins the coordinator, starts or resumes this node's part of the job under a
// supervisor of its own, and serves that part until it ends.
#include "cli/agent.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/job/option_values.h"
#include "ckpt/journal/directory.h"
#include "ckpt/sys/forced.h"
#include "cli/launch/installation.h"
#include "cli/launch/start.h"
#include "cli/nodes/agent.h"
#include "cli/nodes/agent_step.h"
#include "cli/nodes/this_node.h"
#include "restart/ids/pid_cycling.h"
#include "restart/restart.h"

namespace cr {
namespace {

// What the supervisor of a part starts with.
struct PartRun {
  const PartStart& start;
  uint64_t supervisor;  // As in JobContext.
  const Channel& agent;
  const Fd& task_listener;  // Only at a first start.

  String image() const {
    return journal_name_of_part(parts_directory_of(start.part.head_image), start.part.index);
  }

  void tie_to_agent(JobContext& context) const {
    context.part = start.part;
    context.supervisor = supervisor;
    context.agent_descriptor = agent.fd();
  }
};

Result<JobEnd> start_part(const PartRun& run, const Launch& launch, JobContext& context) {
  CR_ASSIGN(const String ckpt, read_link("/proc/self/exe"));
  CR_ASSIGN(context, new_context(launch.invocation,
                                 {ckpt, String(kTaskServerCommand), cat(run.task_listener.get())},
                                 run.image()));
  run.tie_to_agent(context);
  context.origin.id = run.start.origin.id;
  context.origin.started_at = run.start.origin.started_at;
  CR_ASSIGN(context.runtime_library, preloadable_runtime());
  journal::remove_journal(context.image);
  if (!context.settings.no_pid_cycling) avoid_low_ids();
  CR_TRY(prepare_files(context));
  fcntl(run.task_listener.get(), F_SETFD, 0);
  return start_job(ckpt, context, launch);
}

Result<JobEnd> resume_own_part(const PartRun& run, const Launch& launch, JobContext& context) {
  const PartStart& start = run.start;
  CR_ASSIGN(ImageReader image, open_part(start.file, start.header));
  CR_ASSIGN(RestoreContext restore_context,
            open_part_for_restart(std::move(image), run.image(), start.part.head_image,
                                  launch.invocation, start.is_kept));
  run.tie_to_agent(restore_context.context);
  context = restore_context.context;
  CR_TRY(agree_on_shared_files(restore_context));
  return resume_part(restore_context, nullptr);
}

Status supervise_part(const PartRun& run) {
  if (chdir(run.start.directory.c_str()) != 0)
    return system_failure(-errno, "the job works in ", quote(run.start.directory),
                          ", which every node must have");
  CR_ASSIGN(Launch launch, begin_launch({Launcher::kCommand, run.start.options, environ}));
  launch.caller_mask = 0;
  JobContext context;
  const Result<JobEnd> end = run.start.file.empty() ? start_part(run, launch, context)
                                                    : resume_own_part(run, launch, context);
  remove_directory_links(context);
  if (!end.ok()) return end.error();
  if (end->evicted) return {};
  const int status = end->wait_status;
  return Error{.message = WIFSIGNALED(status)
                              ? cat("its processes were killed by ", signal_name(WTERMSIG(status)))
                              : cat("its task server has exited with ", WEXITSTATUS(status)),
               .code = kNodeLost};
}

Result<PartHandles> fork_supervisor(const PartStart& start, const Fd& task_listener) {
  const uint64_t supervisor = random_nonce();
  CR_ASSIGN(Fd listener, Channel::listen(agent_socket(supervisor)));
  CR_ASSIGN(auto ends, Channel::pair());
  Fd log_reader;
  Fd log_writer;
  CR_TRY(open_pipe(log_reader, log_writer));
  const int child = fork();
  if (child < 0) return system_failure(-errno, "cannot start a process");
  if (child != 0)
    return PartHandles{std::move(listener), child, std::move(ends.first), std::move(log_reader)};

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "ckpt");
  const int null = open("/dev/null", O_RDWR);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) dup2(null, stream);
  dup2(log_writer.get(), STDERR_FILENO);
  Vector<int> kept = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, ends.second.fd(),
                      task_listener.get()};
  std::erase(kept, -1);
  close_all_except(kept);
  const Status ended = supervise_part({start, supervisor, ends.second, task_listener});
  ignore(ended.ok() ? ends.second.send(kRelease)
                    : ends.second.send(kAbort, encode(PartFailure{ended.error()})));
  _exit(0);
}

}  // namespace

Result<int> run_agent(std::span<const String> words) {
  // Slurm sends its signals to every process of the job, and the part's own processes act on them.
  change_signal_mask(SIG_BLOCK, kAllSignals);
  set_action(SIGCHLD, {});
  prctl(PR_SET_NAME, "ckpt-agent");
  set_forced(find_variable(environ, "CKPT_FORCE").value_or(""));
  const std::optional<uint64_t> task =
      parse_unsigned(find_variable(environ, "SLURM_PROCID").value_or(""));
  if (words.size() != 1 || !task) return failure("only 'ckpt run' starts an agent");
  Hello hello{.part = static_cast<uint32_t>(*task + 1),
              .node = describe_this_node(),
              .device = find_unsavable_device()};
  const Result<String> text = read_file(words[0]);
  if (!text.ok()) {
    return failure("on ", printable(hello.node.name), ": ", text.error().message,
                   "; give --image a place that all nodes share");
  }
  CR_ASSIGN(const RunFile run, decode<RunFile>(bytes_of(*text)));
  Fd task_listener;
  if (!run.resumes) {
    CR_ASSIGN(task_listener, listen_on_any_port());
    hello.node.task_port = port_of(task_listener);
  }
  CR_ASSIGN(Connection coordinator, join_coordinator(run, std::move(hello)));
  const Result<NodeMessage> first = coordinator.await<NodeMessage>(-1);
  // The coordinator has given up on another agent, and says so itself.
  if (!first.ok()) return 0;
  CR_ASSIGN(const PartStart start, decode<PartStart>(first->record));
  CR_ASSIGN(PartHandles part, fork_supervisor(start, task_listener));
  task_listener.close();
  raise_descriptor_limit();
  serve_part(coordinator, start, std::move(part));
  return 0;
}

}  // namespace cr
