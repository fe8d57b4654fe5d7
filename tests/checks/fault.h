// Chooses a fault, and injects it into a save, an eviction or a restart.
#pragma once

#include <random>

#include "tracer.h"

namespace checks {

enum class Operation { kSave, kEviction, kRestart };

// The last kills the saver at a step of the process that works on the job's queues.
enum class Harm { kFail, kKill, kKillSaver };

// A sort of step: a process, a call that it makes, and what is done to it there.
struct Site {
  Harm harm = Harm::kFail;
  // "requester" is `ckpt save`, "job" the runtime in one of the job's processes, and "saver" also
  // the background writer and the snapshots. The others are "supervisor", "keeper" and "queues",
  // and in a restart "restarter" for every process that the supervisor starts.
  std::string process;
  long call = 0;

  bool kills(std::string_view victim) const { return harm == Harm::kKill && process == victim; }
  std::string name() const;  // As "kill/saver/sendto".
  auto operator<=>(const Site&) const = default;
};

struct Fault {
  Site site;
  unsigned occurrence = 0;  // From 1. With 0, nothing is injected.
};

// How often each site was passed in an operation.
using Profile = std::map<Site, unsigned>;

// Any of the sites whose name starts with `target`. Half of the time a rare site is as likely as a
// frequent one.
Fault choose_fault(const Profile& profile, const std::string& target, std::mt19937_64& chance);

struct Injection {
  bool happened = false;
  std::string detail;  // The arguments of the call.
  Profile profile;     // Complete for the fault's process, if the fault did not happen.
  Command requester;   // Not for a restart.
};

// Starts the operation, and returns once the fault has happened or the operation is over.
Injection inject(Job& job, Operation operation, const Fault& fault);

}  // namespace checks
