#include "cli/nodes/job_nodes.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/state/files/shared_files.h"
#include "cli/nodes/agent.h"
#include "cli/nodes/agent_step.h"
#include "cli/nodes/coordinator.h"
#include "cli/nodes/this_node.h"

namespace cr {
namespace {

using MessageKind = NodeMessage::Kind;

// The head alone keeps the time, has the user's streams and talks to Slurm.
constexpr Text kOptionsOfHead[] = {"image",  "every", "stop-after", "requeue", "stdout",
                                   "stderr", "fresh", "once",       "log",     "exit-code"};

Vector<Option> options_for_other_parts(std::span<const Option> given, const Settings& settings) {
  Vector<Option> options;
  for (const Option& option : given) {
    if (std::ranges::count(kOptionsOfHead, option.name) == 0) options.push_back(option);
  }
  options.insert(options.end(), {{"every", "never"},
                                 {"here", ""},
                                 {"log", settings.log == LogLevel::kDebug ? "debug" : "quiet"}});
  return options;
}

// Runs in a child that must not outlive its parent, or keep the job's descriptors open.
void become_service(const char* name, int parent, Vector<int> kept) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(0);
  prctl(PR_SET_NAME, name);
  const int null = open("/dev/null", O_RDWR);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) dup2(null, stream);
  kept.insert(kept.end(), {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
  close_all_except(kept);
  set_action(SIGCHLD, {});
  raise_descriptor_limit();
}

[[noreturn]] void run_head_agent(Connection coordinator, PartHandles part) {
  coordinator.allow_large_messages();
  const NodeMessage first = coordinator.await<NodeMessage>(-1).value_or({});
  const Result<PartStart> start = decode<PartStart>(first.record);
  if (first.kind != MessageKind::kStart || !start.ok()) {
    if (first.kind == MessageKind::kEnd) ignore(part.channel.send(kAbort, first.record));
    _exit(0);
  }
  ignore(part.channel.send(kRelease, bytes_of(start->device)));
  serve_part(coordinator, *start, std::move(part));
  _exit(0);
}

Status run_coordinator(const JobContext& context, PartStart start, const RestoreContext* resumed,
                       Connection& head_agent) {
  AgentStep step;
  Node head = describe_this_node();
  CR_ASSIGN(Vector<AdmittedAgent> others, step.start(context, head));
  CR_ASSIGN(start.task_secret, make_secret());
  start.device = find_unsavable_device();
  start.nodes.push_back(std::move(head));
  Vector<Connection> agents(1);
  for (AdmittedAgent& other : others) {
    if (start.device.empty() && !other.hello.device.empty())
      start.device = cat(printable(other.hello.device), " on ", printable(other.hello.node.name));
    start.nodes.push_back(std::move(other.hello.node));
    agents.push_back(std::move(other.connection));
  }
  agents[0] = std::move(head_agent);
  Manifest manifest = resumed != nullptr ? resumed->snapshot.manifest : Manifest();
  for (size_t part = manifest.parts.size(); part < agents.size(); part++)
    manifest.parts.push_back({start.nodes[part]});
  for (const SavedPart& part : manifest.parts) start.first_nodes.push_back(part.first_node);
  for (uint32_t part = 0; part < agents.size(); part++) {
    start.part = {part, context.part.count, context.image};
    if (resumed != nullptr && part != 0) {
      start.file = absolute_path(locate_part(resumed->image.path(), manifest, part)).value_or({});
      start.header = manifest.parts[part].header;
    }
    agents[part].send(NodeMessage{.kind = MessageKind::kStart, .record = encode(start)});
  }
  coordinate(context, std::move(agents), std::move(start.nodes), std::move(manifest));
  return {};
}

}  // namespace

Status JobNodes::start(JobContext& context, std::span<const Option> options) {
  context.part = {.count = count_available_parts()};
  return launch(context, {.options = options_for_other_parts(options, context.settings)}, nullptr);
}

Status JobNodes::resume(RestoreContext& restore_context, std::span<const Option> options) {
  JobContext& context = restore_context.context;
  const Manifest& manifest = restore_context.snapshot.manifest;
  if (manifest.parts.size() != context.part.count)
    return storage::damaged_image(restore_context.image.path(), "its list of parts is incomplete");
  if (const uint32_t available = count_available_parts(); available < context.part.count) {
    return failure(
        "the job in ", quote(restore_context.image.path()), " runs on ", context.part.count,
        " nodes, but ",
        available == 1 ? String("only this one is") : cat("only ", available, " are"),
        " at hand; resume it from a batch script of 'sbatch --nodes=", context.part.count, "'");
  }
  for (size_t part = 1; part < manifest.parts.size(); part++) {
    const String path = locate_part(restore_context.image.path(), manifest, part);
    if (!status_of(path).ok()) CR_TRY(open_part(path, manifest.parts[part].header));
  }
  CR_TRY(launch(context,
                {.options = options_for_other_parts(options, context.settings),
                 .is_kept = !restore_context.newer_images.empty()},
                &restore_context));
  return agree_on_shared_files(restore_context);
}

Status JobNodes::launch(JobContext& context, PartStart start,
                        const RestoreContext* restore_context) {
  start.directory = context.directory;
  start.origin = {.started_at = context.origin.started_at, .id = context.origin.id};
  context.supervisor = random_nonce();
  CR_ASSIGN(auto ends, Channel::pair());
  CR_ASSIGN(auto link, Channel::pair());
  CR_ASSIGN(Fd listener, Channel::listen(agent_socket(context.supervisor)));
  // Slurm sends its signals to every process of the job, and these two have no use for them.
  const SignalsBlocked blocked;
  const int supervisor = getpid();
  const int coordinator = fork();
  if (coordinator < 0)
    return system_failure(-errno, "cannot start a process for the job's other nodes");
  if (coordinator != 0) {
    coordinator_ = coordinator;
    agent_ = std::move(ends.first);
    ends.second = {};
    context.agent_descriptor = agent_.fd();
    Bytes device;
    CR_TRY(await_agent(device));
    device_ = text_of(device);
    return {};
  }
  become_service("ckpt-nodes", supervisor,
                 {ends.second.fd(), link.first.fd(), link.second.fd(), listener.get()});
  const int parent = getpid();
  if (fork() == 0) {
    become_service("ckpt-agent", parent, {ends.second.fd(), link.second.fd(), listener.get()});
    // It must live to tell the supervisor, and it ends when the coordinator hangs up.
    prctl(PR_SET_PDEATHSIG, 0);
    run_head_agent(Connection(Fd(link.second.release())),
                   {std::move(listener), supervisor, std::move(ends.second)});
  }
  ends.second = {};
  link.second = {};
  listener.close();
  Connection head_agent{Fd(link.first.release())};
  head_agent.allow_large_messages();
  if (const Status ran = run_coordinator(context, std::move(start), restore_context, head_agent);
      !ran.ok())
    head_agent.send(
        NodeMessage{.kind = MessageKind::kEnd, .record = encode(PartFailure{ran.error()})});
  _exit(0);
}

Status JobNodes::await_agent(Bytes& answer) {
  Result<Message> message = agent_.receive();
  if (message.ok() && message->type == kRelease) {
    answer = std::move(message->body);
    return {};
  }
  agent_ = {};
  if (!message.ok()) return lost_agent();
  PartFailure failure = decode<PartFailure>(message->body).value_or({lost_agent()});
  failed_node_ = std::move(failure.node);
  return failure.error;
}

Status JobNodes::end_other_parts() {
  Status status;
  if (Bytes nothing; agent_.is_open()) {
    ignore(agent_.send(kRelease));
    status = await_agent(nothing);
    agent_ = {};
  }
  if (coordinator_ != 0) waitpid(std::exchange(coordinator_, 0), nullptr, 0);
  return status;
}

Result<JobEnd> JobNodes::finish(Result<JobEnd> end) {
  Status others = end_other_parts();
  if (others.ok() || (end.ok() && end->evicted)) return end;
  return std::move(others.error());
}

Status agree_on_shared_files(RestoreContext& restore_context) {
  CR_ASSIGN(const AgentLink agent, AgentLink::connect(restore_context.context.supervisor));
  CR_ASSIGN(restore_context.shared_files,
            agent.exchange<FilePlan>(Barrier::kOpened, report_shared_files(restore_context)));
  if (!restore_context.shared_files.is_journal_missed ||
      restore_context.context.settings.allow.files)
    return {};
  return failure(
      "this node's journal is missing, and the other nodes' changes to files cannot be undone "
      "without it; put it back into ",
      quote(parts_directory_of(restore_context.context.head_image())),
      ", or risk wrong files with --allow files");
}

}  // namespace cr
