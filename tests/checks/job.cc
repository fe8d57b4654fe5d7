#include "job.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "../jobs/generated/contract.h"
#include "../jobs/newer_constants.h"

namespace checks {
namespace {

constexpr int kEvicted = 85;
constexpr int kLookMilliseconds = 20;
constexpr const char* kImage = "job.ckpt";

bool is_idle(int pid) {
  const std::string call = std::to_string(SYS_read) + " ";
  const std::string buffer = " 0x" + hex(IDLE_BUFFER) + " ";
  const std::vector<int> threads = numbers_in(proc(pid) + "/task");
  return !threads.empty() && std::ranges::all_of(threads, [&](int tid) {
    const std::string text = read_text(proc(pid) + "/task/" + std::to_string(tid) + "/syscall");
    return text.starts_with(call) && text.find(buffer) != std::string::npos;
  });
}

bool becomes_readable(int fd) {
  pollfd request{fd, POLLIN, 0};
  return poll(&request, 1, kLookMilliseconds) > 0;
}

}  // namespace

bool Command::has_ended() {
  int end = 0;
  if (!status && waitpid(pid, &end, WNOHANG) == pid) {
    status = WIFSIGNALED(end) ? 128 + WTERMSIG(end) : WEXITSTATUS(end);
  }
  return status.has_value();
}

int Command::wait() {
  const Descriptor handle(status ? -1 : syscall(SYS_pidfd_open, pid, 0));
  wait_until([&] { return has_ended() || (becomes_readable(handle.get()) && has_ended()); },
             "the end of '" + field(read_text(proc(pid) + "/status"), "Name") + "'");
  return status.value_or(0);
}

Job::Job(const Options& options, uint64_t seed, bool has_every_queue)
    : options_(options),
      seed_(seed),
      has_every_queue_(has_every_queue),
      directory_(std::filesystem::absolute("job-" + std::to_string(seed))) {
  std::filesystem::remove_all(directory_);
  std::filesystem::create_directories(directory_ + "/work");
}

Job::~Job() {
  kill();
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

int Job::spawn(std::vector<std::string> arguments, int input, int output,
               const BeforeExec& before) const {
  arguments.insert(arguments.begin(), options_.ckpt);
  std::vector<char*> words;
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);
  int gate[2];
  if (pipe2(gate, O_CLOEXEC) < 0) throw std::runtime_error("cannot make a pipe");
  const Descriptor closed_by_exec(gate[0]);
  const Descriptor closed_to_open(gate[1]);
  const int pid = fork();
  if (pid < 0) throw std::runtime_error("cannot fork");
  if (pid == 0) {
    close(gate[1]);
    dup2(input, STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    const std::string log = directory_ + "/log";
    dup2(open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), STDERR_FILENO);
    char nothing = 0;
    if (setsid() > 0 && chdir((directory_ + "/work").c_str()) == 0 &&
        read(gate[0], &nothing, 1) == 0) {
      execv(words[0], words.data());
    }
    _exit(127);
  }
  if (before) before(pid);
  return pid;
}

void Job::launch(std::vector<std::string> arguments, const BeforeExec& before) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
    throw std::runtime_error("cannot make a socket");
  }
  socket_ = Descriptor(ends[0]);
  const Descriptor jobs_end(ends[1]);
  supervisor_ = {spawn(std::move(arguments), ends[1], ends[1], before)};
}

void Job::start() {
  const bool is_large = seed_ % 16 == 0;
  const std::string program =
      options_.jobs + (is_large ? "/generated_large_job" : "/generated_job");
  // Compression would take most of a round's time.
  const char* compression = seed_ % 8 == 1 ? "auto" : "none";
  std::vector<std::string> line{"run",       "--image", kImage,   "--every",
                                "never",     "--own",   "file-*", "--compression",
                                compression, "--",      program,  std::to_string(seed_)};
  if (has_every_queue_) line.emplace_back("queues");
  launch(std::move(line), {});
  if (!tell(COMMAND_PING)) throw Finding("the job did not start");
  has_threads_ = numbers_in(proc(processes().at(0)) + "/task").size() > 1;
  memory_ =
      program_memory(processes().at(0), {GENERATED_AREA, GENERATED_AREA + GENERATED_AREA_SIZE});
}

// By default a job of several threads may fall back to new ids, which the audit would report.
void Job::restart(const BeforeExec& before) {
  launch({"restart", "--ids", has_threads_ ? "keep" : "auto", kImage}, before);
}

Command Job::begin_save(bool evict, const BeforeExec& before) {
  std::vector<std::string> line{"save", std::to_string(supervisor_.pid)};
  if (evict) line.emplace_back("--exit");
  return {spawn(std::move(line), STDIN_FILENO, STDOUT_FILENO, before)};
}

void Job::save(bool evict) {
  if (begin_save(evict).wait() != 0) throw Finding("a checkpoint failed");
  if (evict && supervisor_.wait() != kEvicted) throw Finding("an eviction did not end with 85");
}

// This process is a subreaper, so whatever is left is among its descendants.
void Job::kill() {
  for (std::vector<int> left; !(left = descendants_of(getpid())).empty();) {
    for (const int pid : left) ::kill(pid, SIGKILL);
    waitpid(-1, nullptr, __WALL);
    while (waitpid(-1, nullptr, __WALL | WNOHANG) > 0) {
    }
  }
  supervisor_.status = supervisor_.status.value_or(128 + SIGKILL);
}

bool Job::tell(char command) {
  if (send(socket_.get(), &command, 1, MSG_NOSIGNAL) != 1) return false;
  wait_until([&] { return becomes_readable(socket_.get()) || supervisor_.has_ended(); },
             "the job's answer");
  char answer = 0;
  return recv(socket_.get(), &answer, 1, MSG_DONTWAIT) == 1 && answer == command;
}

std::vector<int> Job::processes() const {
  std::vector<int> all = descendants_of(supervisor_.pid);
  if (!all.empty()) all.erase(all.begin());
  return all;
}

std::optional<Record> Job::observe() {
  if (!tell(COMMAND_PING)) return std::nullopt;
  std::vector<int> members;
  wait_until(
      [&] {
        members = processes();
        return supervisor_.has_ended() ||
               (!members.empty() && std::ranges::all_of(members, is_idle));
      },
      "the job to be idle, and ckpt's helpers to be gone");
  if (supervisor_.has_ended()) return std::nullopt;
  return audit(members, memory_);
}

Record Job::observe_running() {
  std::optional<Record> record = observe();
  if (!record) throw Finding("the job ended with status " + std::to_string(supervisor_.wait()));
  return std::move(*record);
}

std::string Job::log() const { return read_text(directory_ + "/log"); }

}  // namespace checks
