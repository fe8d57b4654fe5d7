// CommandRun is one run of this ckpt command in a child process, whose output is collected.
#pragma once

#include "ckpt/sys/file.h"

namespace cr {

class CommandRun {
 public:
  enum class Event : uint8_t { kOutput, kEnd, kTimeout, kInterruption };

  CommandRun() = default;
  CommandRun(const CommandRun&) = delete;
  CommandRun& operator=(const CommandRun&) = delete;
  ~CommandRun() { kill(); }

  // Starts the command in a process group of its own, with no signal blocked. It reads `input` from
  // a pipe that stays open, or without that the caller's standard input.
  Status start(Vector<String> words, const char* const* environment,
               std::optional<Text> input = std::nullopt);

  // Waits until the command has printed `wanted` or has ended, or the descriptor `interruption` is
  // readable. Empty text is never found.
  Event await(Text wanted, int64_t timeout, int interruption = -1);
  // Kills the command, if it is still running.
  void kill();

  int pid() const { return pid_; }
  const String& printed() const { return printed_; }
  int wait_status() const { return wait_status_; }  // Once the command has ended.
  // Such as "exited 3" or "was killed by SIGSEGV".
  String describe_end() const;

 private:
  bool read_output();

  int pid_ = 0;
  int wait_status_ = 0;
  Fd input_;
  Fd output_;
  String printed_;
};

}  // namespace cr
