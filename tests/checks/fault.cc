#include "fault.h"

#include <fcntl.h>
#include <linux/kcmp.h>
#include <sys/syscall.h>

#include <algorithm>

#include "../jobs/generated/contract.h"
#include "call_errors.h"

namespace checks {
namespace {

class Injector {
 public:
  Injector(Job& job, Operation operation, Fault fault)
      : job_(job), operation_(operation), fault_(std::move(fault)) {}

  Injection run() {
    const auto decide = [&](const Call& call) { return this->decide(call); };
    if (operation_ == Operation::kRestart) {
      job_.restart([&](int pid) { follow(pid, "supervisor"); });
      tracer_.run(job_.supervisor(), result_.requester, decide);
      return std::move(result_);
    }
    follow(job_.supervisor().pid, "supervisor");
    follow(children_of(job_.supervisor().pid).at(0), "keeper");
    for (const int pid : job_.processes()) follow(pid, "job");
    result_.requester = job_.begin_save(operation_ == Operation::kEviction,
                                        [&](int pid) { follow(pid, "requester"); });
    tracer_.run(result_.requester, job_.supervisor(), decide);
    return std::move(result_);
  }

 private:
  void follow(int pid, const std::string& role) {
    roles_[pid] = role;
    if (role == "requester" || operation_ == Operation::kRestart) before_exec_ = pid;
    tracer_.attach(pid);
  }

  const std::string& role_of(const Call& call) {
    std::string& role = roles_[call.tid];
    if (!role.empty()) return role;
    const std::string status = read_text(proc(call.tid) + "/status");
    const int process = std::stoi("0" + field(status, "Tgid"));
    const int parent = std::stoi("0" + field(status, "PPid"));
    if (!roles_[process].empty()) return role = roles_[process];
    if (operation_ == Operation::kRestart) return role = "restarter";
    return role = syscall(SYS_kcmp, call.tid, parent, KCMP_FILES, 0, 0) == 0 ? "queues" : "saver";
  }

  bool is_due(const Site& site) {
    return ++result_.profile[site] == fault_.occurrence && site == fault_.site;
  }

  Decision decide(const Call& call) {
    if (call.tid == before_exec_) {
      if (call.number == SYS_execve) before_exec_ = 0;
      return {};
    }
    if (call.number == SYS_read && call.arguments[1] == IDLE_BUFFER) {
      const bool has_resumed =
          operation_ == Operation::kRestart && call.arguments[0] == STDIN_FILENO;
      return {has_resumed ? Decision::kLetGo : Decision::kGoOn};
    }
    const std::string& role = role_of(call);
    // The end of a restart shows only in the job's first process.
    if (fault_.occurrence != 0 && role != fault_.site.process && role != "restarter") {
      return {Decision::kIgnoreThread};
    }
    const int error = plausible_error(call);
    const bool kills = role != "job" && is_due({Harm::kKill, role, call.number});
    const bool kills_saver = role == "queues" && is_due({Harm::kKillSaver, role, call.number});
    const bool fails = error != 0 && is_due({Harm::kFail, role, call.number});
    if (!kills && !kills_saver && !fails) return {};
    result_.happened = true;
    result_.detail = describe(call);
    if (fails) return {Decision::kFail, error};
    const int parent = std::stoi(field(read_text(proc(call.tid) + "/status"), "PPid"));
    return {.action = Decision::kKill, .victim = kills ? call.tid : parent};
  }

  static std::string describe(const Call& call) {
    std::string text = link_target(proc(call.tid) + "/fd/" + std::to_string(call.arguments[0]));
    const bool has_path = call.number == SYS_openat || call.number == SYS_newfstatat ||
                          call.number == SYS_readlinkat || call.number == SYS_unlinkat;
    if (has_path) {
      char path[200] = {};
      const Descriptor memory(open((proc(call.tid) + "/mem").c_str(), O_RDONLY | O_CLOEXEC));
      if (pread(memory.get(), path, sizeof path - 1, static_cast<off_t>(call.arguments[1])) > 0) {
        text += path;
      }
    }
    for (int i = 0; i < 4; i++) text += " " + hex(call.arguments[i]);
    return text;
  }

  Job& job_;
  Operation operation_;
  Fault fault_;
  Tracer tracer_;
  Injection result_;
  std::map<int, std::string> roles_;
  int before_exec_ = 0;  // A command that still runs this program's code.
};

}  // namespace

std::string Site::name() const {
  constexpr const char* kHarms[] = {"fail/", "kill/", "kill-saver/"};
  return kHarms[static_cast<int>(harm)] + process + "/" + call_name(call);
}

Fault choose_fault(const Profile& profile, const std::string& target, std::mt19937_64& chance) {
  const bool by_frequency = chance() % 2 == 0;
  const bool kills = chance() % 2 == 0;
  Fault fault;
  uint64_t total = 0;
  for (const auto& [site, count] : profile) {
    if (target.empty() ? (site.harm != Harm::kFail) != kills : !site.name().starts_with(target))
      continue;
    const unsigned weight = by_frequency ? count : 1;
    total += weight;
    if (chance() % total < weight) fault = {site, 1 + static_cast<unsigned>(chance() % count)};
  }
  return fault;
}

Injection inject(Job& job, Operation operation, const Fault& fault) {
  return Injector(job, operation, fault).run();
}

}  // namespace checks
