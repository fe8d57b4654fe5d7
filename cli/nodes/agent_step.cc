#include "cli/nodes/agent_step.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <list>

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/job/scheduler.h"
#include "ckpt/job/scontrol.h"
#include "ckpt/state/sockets/socket.h"
#include "cli/host/host_name.h"
#include "cli/jobs/part_files.h"
#include "cli/nodes/this_node.h"

namespace cr {
namespace {

constexpr int64_t kStartTimeout = 10 * kMinute;  // A prolog may run first.
constexpr int64_t kGreetingTimeout = 30 * kSecond;
constexpr int64_t kConnectTimeout = 5 * kSecond;
constexpr int64_t kExitTimeout = 10 * kSecond;
constexpr int64_t kPollInterval = 20 * kMillisecond;
// Clients that have not shown the secret yet, beyond the number of agents.
constexpr size_t kMaxStrangers = 64;
// Slurm numbers the batch script and the shell of salloc from here on.
constexpr uint64_t kFirstSpecialStep = 0xfffffff0;

// These describe the user's tasks. srun would apply them to the agent, which needs the whole node.
constexpr const char* kTaskVariables[] = {
    "SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK",    "SLURM_TRES_PER_TASK",
    "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_CORE", "SLURM_NTASKS_PER_SOCKET",
    "SLURM_MEM_PER_CPU",   "SLURM_MEM_PER_GPU",     "SLURM_DISTRIBUTION",
    "SLURM_HOSTFILE",      "SLURM_LABELIO",         "SLURM_EXACT",
    "SLURM_HINT",          "SLURM_CPU_BIND",        "SLURM_THREADS_PER_CORE"};

std::optional<uint64_t> number_in_variable(Text name) {
  return parse_unsigned(find_variable(environ, name).value_or(""));
}

struct Stranger {
  Connection connection;
  int64_t since = monotonic_now();
};

// Returns whether the client is done with: it was admitted, or it is not one of the job's agents.
bool greet(Stranger& stranger, const RunFile& run, std::span<AdmittedAgent> agents) {
  const Result<std::optional<NodeMessage>> message = stranger.connection.receive<NodeMessage>();
  if (!message.ok()) return true;
  if (!*message) return monotonic_now() - stranger.since > kGreetingTimeout;
  Hello hello = decode<Hello>((*message)->record).value_or({});
  if (!is_same_secret(hello.secret, run.agents_secret) || hello.part == 0 ||
      hello.part > agents.size() || agents[hello.part - 1].connection.is_open())
    return true;
  AdmittedAgent& agent = agents[hello.part - 1];
  agent = {std::move(stranger.connection), std::move(hello)};
  agent.connection.allow_large_messages();
  agent.connection.watch_peer_node();
  agent.connection.send(
      NodeMessage{.kind = NodeMessage::Kind::kWelcome, .record = run.coordinators_secret});
  return true;
}

Result<Connection> join_at(const Endpoint& address, const RunFile& run, Hello hello) {
  CR_ASSIGN(Connection connection, Connection::open(address, kConnectTimeout));
  prefer_address(hello.node, Endpoint::of(local_address(connection.fd())));
  connection.send(NodeMessage{.kind = NodeMessage::Kind::kHello, .record = encode(hello)});
  const Result<NodeMessage> welcome = connection.await<NodeMessage>(kGreetingTimeout);
  if (!welcome.ok() || !is_same_secret(welcome->record, run.coordinators_secret))
    return failure(address.show(), " is not the job's coordinator");
  connection.allow_large_messages();
  connection.watch_peer_node();
  return connection;
}

}  // namespace

uint32_t count_available_parts() {
  const uint64_t nodes = number_in_variable("SLURM_JOB_NUM_NODES").value_or(1);
  if (slurm_job_id(environ).empty() || nodes > UINT16_MAX ||
      number_in_variable("SLURM_STEP_ID").value_or(kFirstSpecialStep) < kFirstSpecialStep)
    return 1;
  // salloc may have started its shell on a host that is not in the allocation.
  return nodes + (find_variable(environ, "SLURMD_NODENAME") ? 0 : 1);
}

AgentStep::~AgentStep() {
  for (const int64_t start = monotonic_now(); srun_ != 0; sleep_for(2 * kMillisecond)) {
    if (waitpid(srun_, nullptr, WNOHANG) != 0) return;
    if (monotonic_now() - start > kExitTimeout) kill(srun_, SIGKILL);
  }
}

Status AgentStep::start_srun(const String& run_file, uint32_t count) {
  CR_ASSIGN(const String srun, find_slurm_command("srun", environ));
  CR_ASSIGN(const String ckpt, read_link("/proc/self/exe"));
  Vector<String> command = {"srun",
                            cat("--nodes=", count),
                            cat("--ntasks=", count),
                            "--ntasks-per-node=1",
                            "--overlap",
                            "--whole",
                            "--mem=0",
                            "--mpi=none",
                            "--cpu-bind=none",
                            "--kill-on-bad-exit=0",
                            "--wait=0",
                            "--export=ALL",
                            "--quiet",
                            "--job-name=ckpt-agent"};
  if (const std::optional<Text> head = find_variable(environ, "SLURMD_NODENAME"))
    command.push_back(cat("--exclude=", *head));
  command.insert(command.end(), {ckpt, "agent", run_file});
  const int parent = getpid();
  const int child = fork();
  if (child < 0) return system_failure(-errno, "cannot start srun");
  srun_ = child;
  if (child != 0) return {};
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(0);
  // srun kills its step when it gets a signal, so it must not get those of the job's group.
  setsid();
  for (const char* name : kTaskVariables) unsetenv(name);
  change_signal_mask(SIG_SETMASK, 0);
  execv(srun.c_str(), c_strings(command).data());
  _exit(kExitCannotRun);
}

Result<Vector<AdmittedAgent>> AgentStep::admit(const Fd& listener, const RunFile& run,
                                               uint32_t count) {
  Vector<AdmittedAgent> agents(count);
  const auto count_missing = [&] {
    return std::ranges::count_if(
        agents, [](const AdmittedAgent& agent) { return !agent.connection.is_open(); });
  };
  std::list<Stranger> strangers;
  for (const int64_t start = monotonic_now(); count_missing() != 0;) {
    const bool has_srun_ended = waitpid(srun_, nullptr, WNOHANG) != 0;
    if (has_srun_ended) srun_ = 0;
    if (has_srun_ended || monotonic_now() - start > kStartTimeout) {
      return failure("ckpt's agent has not started on ", count_missing(), " of the job's ", count,
                     " other nodes; every node must see ckpt and the image's directory, and must ",
                     "reach this node over TCP");
    }
    Vector<pollfd> watched = {{listener.get(), POLLIN, 0}};
    for (const Stranger& stranger : strangers) watched.push_back(stranger.connection.interest());
    wait_for(watched, kPollInterval);
    for (size_t taken = 0; taken < kMaxStrangers; taken++) {
      std::optional<Connection> client = Connection::accept(listener);
      if (!client) break;
      strangers.push_back({std::move(*client)});
    }
    std::erase_if(strangers, [&](Stranger& stranger) { return greet(stranger, run, agents); });
    while (strangers.size() > count + kMaxStrangers) strangers.pop_front();
  }
  return agents;
}

Result<Vector<AdmittedAgent>> AgentStep::start(const JobContext& context, Node& head) {
  CR_TRY(make_parts_directory(context.image));
  CR_ASSIGN(const Fd listener, listen_on_any_port());
  RunFile run{.head = head, .port = port_of(listener), .resumes = context.restart_count != 0};
  CR_ASSIGN(run.agents_secret, make_secret());
  CR_ASSIGN(run.coordinators_secret, make_secret());
  // No node has looked for this name before, so none can have cached that it is missing.
  const String path =
      cat(parts_directory_of(context.image), '/', kRunFilePrefix, Hex{random_nonce()});
  CR_ASSIGN(Fd file, open_file(path, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR));
  const AtScopeExit remove_file([&] { unlink(path.c_str()); });
  fchmod(file.get(), S_IRUSR);
  CR_TRY(write_all(file.get(), encode(run), path));
  CR_TRY(check(file.close(), "cannot write ", quote(path)));
  CR_TRY(start_srun(path, context.part.count - 1));
  CR_ASSIGN(Vector<AdmittedAgent> agents, admit(listener, run, context.part.count - 1));
  prefer_address(head, Endpoint::of(local_address(agents[0].connection.fd())));
  return agents;
}

Result<Connection> join_coordinator(const RunFile& run, Hello hello) {
  Vector<Endpoint> candidates;
  if (run.head.host_name == host_name()) candidates.push_back(Endpoint::ipv4_loopback());
  for (const NodeAddress& address : run.head.addresses) {
    // Any user of this node could listen on an address that it has in common with the head.
    if (!Endpoint::of(address.address).is_on_this_host())
      candidates.push_back(Endpoint::of(address.address));
  }
  hello.secret = run.agents_secret;
  String causes;
  for (const Endpoint& candidate : candidates) {
    Result<Connection> connection = join_at(candidate.with_port(run.port), run, hello);
    if (connection.ok()) return connection;
    causes += cat("; ", connection.error().message);
  }
  return failure("the agent on ", printable(hello.node.name), " cannot reach ",
                 printable(run.head.name), causes);
}

}  // namespace cr
