// Starts, drives, saves and restarts one generated job, in a directory of its own.
#pragma once

#include <optional>

#include "audit.h"

namespace checks {

struct Options {
  std::string ckpt;  // The command under test.
  std::string jobs;  // The folder with the generated jobs.
  uint64_t seed = 1;
  unsigned rounds = 1;
  std::string target;  // For the fault injection: the start of a Site's name.
};

// A command that ckpt's checks have started.
struct Command {
  int pid = 0;
  std::optional<int> status;

  bool has_ended();
  int wait();  // Returns the exit status as a shell gives it.
};

// Called with the id of a new command before that runs.
using BeforeExec = std::function<void(int pid)>;

class Job {
 public:
  Job(const Options& options, uint64_t seed, bool has_every_queue);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  void start();
  void restart(const BeforeExec& before = {});
  Command begin_save(bool evict, const BeforeExec& before = {});
  // Throws a Finding if it fails.
  void save(bool evict);
  // Kills what is left of the job and of ckpt's processes.
  void kill();

  // Has the job carry out a command of contract.h. False if it has ended instead.
  bool tell(char command);
  // Waits until every thread is idle, and audits the job. Nothing if it has ended.
  std::optional<Record> observe();
  // The same, but a job that has ended is a Finding.
  Record observe_running();

  Command& supervisor() { return supervisor_; }
  std::vector<int> processes() const;  // Without the supervisor and the keeper.
  std::string log() const;             // All that ckpt and the job have said.

 private:
  int spawn(std::vector<std::string> arguments, int input, int output,
            const BeforeExec& before) const;
  void launch(std::vector<std::string> arguments, const BeforeExec& before);

  const Options& options_;
  uint64_t seed_;
  bool has_every_queue_;
  bool has_threads_ = false;
  std::string directory_;
  Command supervisor_;
  Descriptor socket_;  // The job's stdin and stdout.
  std::vector<AddressRange> memory_;
};

}  // namespace checks
