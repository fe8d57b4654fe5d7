#include "cli/mpi/remote_tasks.h"

#include <sys/wait.h>
#include <unistd.h>

#include <list>

#include "ckpt/protocol/membership.h"
#include "ckpt/sys/clock.h"
#include "cli/nodes/connection.h"
#include "cli/nodes/messages.h"
#include "cli/report/layout.h"

namespace cr {
namespace {

using MessageKind = TaskMessage::Kind;

constexpr int64_t kConnectTimeout = 2 * kMinute;
// No timer limits a client that is slow to show the secret, because the job may be stopped for long
// in between. Instead the oldest of too many clients is dropped.
constexpr size_t kMaxStrangers = 64;
// A task gets the launcher's environment, as it would from srun, except for these.
constexpr const char* kVariablesOfNode[] = {"HOSTNAME", "SLURMD_NODENAME", "SLURM_CPUS_ON_NODE"};

Result<TaskServer> find_task_server(Text node) {
  const SignalsBlocked blocked;  // No checkpoint may find the socket.
  if (!current_membership().spans_nodes)
    return failure(kRshName, " works only inside a job that spans nodes");
  CR_ASSIGN(const Channel agent, Channel::connect(agent_socket(current_membership().supervisor)));
  CR_TRY(agent.send(kAskTaskServer, bytes_of(node)));
  CR_ASSIGN(const Message answer, agent.receive());
  return decode<TaskServer>(answer.body);
}

// A restart changes the secret, so a refusal is final only if no restart has come in between.
Result<Connection> connect_to_task_server(const String& node) {
  for (;;) {
    const uint32_t run = current_membership().restart_count;
    CR_ASSIGN(TaskServer server, find_task_server(node));
    if (server.address.empty()) {
      return failure("the MPI launcher wants to start ranks on ", quote(node),
                     ", where ckpt cannot ", "start any; name only nodes of the job's allocation");
    }
    CR_ASSIGN(Connection connection,
              Connection::open(Endpoint::of(server.address), kConnectTimeout));
    connection.send(TaskMessage{MessageKind::kSecret, std::move(server.secret)});
    if (connection.await<TaskMessage>(-1).ok()) return connection;
    if (current_membership().restart_count == run)
      return failure("the task server on ", quote(node), " has hung up");
  }
}

Error run_in_shell(const String& line) {
  execl("/bin/sh", "sh", "-c", line.c_str(), nullptr);
  return system_failure(-errno, "cannot run /bin/sh");
}

Error become_task(const TaskMessage& request, const Fd& output, const Fd& errors) {
  dup2(output.get(), STDOUT_FILENO);
  dup2(errors.get(), STDERR_FILENO);
  setpgid(0, 0);
  umask(request.number);
  Vector<String> entries = request.environment;
  Vector<const char*> of_node(std::begin(kVariablesOfNode), std::end(kVariablesOfNode));
  const String temporary(find_variable(c_strings(entries).data(), "TMPDIR").value_or(""));
  if (access(temporary.c_str(), W_OK) != 0) of_node.push_back("TMPDIR");
  for (const char* name : of_node) {
    const std::optional<Text> own = find_variable(environ, name);
    std::erase_if(entries, [&](const String& entry) { return entry.starts_with(cat(name, '=')); });
    if (own) entries.push_back(cat(name, '=', *own));
  }
  entries.push_back(cat(kTaskNodeVariable, '=', find_variable(environ, "SLURM_NODEID").value_or(""),
                        ' ', find_variable(environ, "SLURMD_NODENAME").value_or("")));
  Vector<char*> environment = c_strings(entries);
  environ = environment.data();
  if (chdir(request.directory.c_str()) != 0)
    log_warning(
        system_failure(-errno, "a task cannot start in ", quote(request.directory)).message);
  return run_in_shell(String(text_of(request.bytes)));
}

// Returns false if ckpt-rsh has gone.
bool relay_output(Connection& client, Fd& output, Fd& errors) {
  while (output.valid() || errors.valid()) {
    pollfd watched[] = {
        {output.get(), POLLIN, 0}, {errors.get(), POLLIN, 0}, {client.fd(), POLLIN, 0}};
    wait_for(watched, -1);
    if (watched[2].revents != 0) return false;
    for (Fd* pipe : {&output, &errors}) {
      if (watched[pipe == &output ? 0 : 1].revents == 0) continue;
      Bytes bytes(64 * kKiB);
      bytes.resize(std::max<ssize_t>(read(pipe->get(), bytes.data(), bytes.size()), 0));
      if (bytes.empty()) pipe->close();
      client.send(TaskMessage{pipe == &output ? MessageKind::kOutput : MessageKind::kErrors,
                              std::move(bytes)});
      if (!client.finish_sending(-1)) return false;
    }
  }
  return true;
}

Status serve_task(Connection client) {
  client.allow_large_messages();
  client.send(TaskMessage{MessageKind::kAccepted});
  CR_ASSIGN(const TaskMessage request, client.await<TaskMessage>(-1));
  std::pair<Fd, Fd> output;
  std::pair<Fd, Fd> errors;
  CR_TRY(open_pipe(output.first, output.second));
  CR_TRY(open_pipe(errors.first, errors.second));
  const int task = fork();
  if (task < 0) return system_failure(-errno, "cannot start a task");
  if (task == 0) exit_with(become_task(request, output.second, errors.second));
  setpgid(task, task);
  output.second.close();
  errors.second.close();
  if (!relay_output(client, output.first, errors.first)) {
    kill(-task, SIGTERM);
    output.first.close();
    errors.first.close();
  }
  int status = 0;
  waitpid(task, &status, 0);
  client.send(
      TaskMessage{.kind = MessageKind::kExit,
                  .number = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status)});
  client.finish_sending(-1);
  return {};
}

}  // namespace

Result<int> run_rsh(std::span<const String> words) {
  // Launchers pass options that are meant for ssh.
  while (!words.empty() && words[0].starts_with('-')) words = words.subspan(1);
  if (words.size() < 2) return failure(kRshName, " needs a host and a command");
  const String line = joined(words.subspan(1), " ");
  // Open MPI asks which syntax to use. The line goes to /bin/sh, whatever the user's shell is, but
  // for that answer Open MPI would have it read a .profile first.
  if (line == "echo $SHELL") {
    CR_TRY(print("/bin/bash\n"));
    return 0;
  }
  CR_ASSIGN(const TaskServer server, find_task_server(words[0]));
  if (server.is_this_node) return run_in_shell(line);
  CR_ASSIGN(Connection connection, connect_to_task_server(words[0]));
  connection.allow_large_messages();
  TaskMessage request{.kind = MessageKind::kRun,
                      .bytes = Bytes(line.begin(), line.end()),
                      .directory = current_directory().value_or("/"),
                      .number = static_cast<int>(umask(0))};
  for (char** entry = environ; *entry != nullptr; entry++) request.environment.emplace_back(*entry);
  const int launcher = getppid();
  connection.send(request);
  for (;;) {
    const Result<TaskMessage> message = connection.await<TaskMessage>(-1);
    // Open MPI 5 exits without waiting for its daemons, and the end of the job then kills them.
    if (!message.ok() && getppid() != launcher) return 0;
    if (!message.ok())
      return failure("lost the task on ", quote(words[0]), ": ", message.error().message);
    if (message->kind == MessageKind::kExit) return message->number;
    // This goes through libc, so that the journal sees a write to a file.
    const int stream = message->kind == MessageKind::kOutput ? STDOUT_FILENO : STDERR_FILENO;
    for (ByteView rest = message->bytes; !rest.empty();) {
      const ssize_t written = write(stream, rest.data(), rest.size());
      pollfd writable{stream, POLLOUT, 0};
      if (written < 0 && errno != EAGAIN) break;
      if (written < 0) wait_for({&writable, 1}, -1);
      rest = rest.subspan(std::max<ssize_t>(written, 0));
    }
  }
}

Result<int> run_task_server(std::span<const String> words) {
  const Fd listener(words.size() == 1 ? parse_signed(words[0]).value_or(-1) : -1);
  CR_TRY(check(sys(SYS_fcntl, listener.get(), F_SETFD, FD_CLOEXEC),
               "only an agent starts a task server"));
  signal(SIGCHLD, SIG_IGN);
  for (std::list<Connection> strangers;;) {
    Vector<pollfd> watched = {{listener.get(), POLLIN, 0}};
    for (const Connection& stranger : strangers) watched.push_back(stranger.interest());
    wait_for(watched, -1);
    if (std::optional<Connection> client = Connection::accept(listener))
      strangers.push_back(std::move(*client));
    if (strangers.size() > kMaxStrangers) strangers.pop_front();
    std::erase_if(strangers, [&](Connection& stranger) {
      const Result<std::optional<TaskMessage>> message = stranger.receive<TaskMessage>();
      if (!message.ok() || !*message) return !message.ok();
      if (!is_same_secret((*message)->bytes, find_task_server({}).value_or({}).secret) ||
          fork() != 0)
        return true;
      signal(SIGCHLD, SIG_DFL);
      const int kept[] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, stranger.fd()};
      close_all_except(kept);
      if (const Status served = serve_task(std::move(stranger)); !served.ok())
        exit_with(served.error());
      _exit(0);
    });
  }
}

Membership current_membership() {
  return parse_membership(find_variable(environ, kMembershipVariable).value_or(""))
      .value_or(Membership());
}

}  // namespace cr
