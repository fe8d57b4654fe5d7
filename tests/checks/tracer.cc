#include "tracer.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace checks {
namespace {

// PTRACE_GET_SYSCALL_INFO and its result, which older headers lack.
constexpr int kGetCallInfo = 0x420e;
struct CallInfo {
  enum Stop : uint8_t { kEntry = 1, kExit = 2 } stop;
  uint32_t architecture;
  uint64_t instruction_pointer, stack_pointer, number, arguments[6];
};

constexpr long kOptions = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                          PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL;
constexpr unsigned kPatience = 60;

// The alarm only interrupts waitpid().
class Alarm {
 public:
  Alarm() {
    struct sigaction action {};
    action.sa_handler = [](int /*signal*/) {};
    sigaction(SIGALRM, &action, nullptr);
    alarm(kPatience);
  }
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;
  ~Alarm() { alarm(0); }
};

}  // namespace

void Tracer::attach(int pid) {
  for (const int tid : numbers_in(proc(pid) + "/task")) {
    if (ptrace(PTRACE_SEIZE, tid, nullptr, kOptions) < 0) {
      throw std::runtime_error("this host does not allow ptrace");
    }
    ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
    traced_.insert(tid);
  }
}

void Tracer::let_go() {
  if (std::exchange(is_letting_go_, true)) return;
  for (const int tid : traced_) ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
}

void Tracer::handle_call(int tid, const std::function<Decision(const Call&)>& decide) {
  CallInfo info{};
  syscall(SYS_ptrace, kGetCallInfo, tid, sizeof info, &info);
  if (info.stop == CallInfo::kExit && tid == failing_thread_) {
    set_call_result(tid, -error_);
    let_go();
  }
  if (info.stop != CallInfo::kEntry || is_letting_go_ || failing_thread_ != 0) return;
  Call call{tid, static_cast<long>(info.number), {}};
  std::ranges::copy(info.arguments, call.arguments);
  const Decision decision = decide(call);
  if (decision.action == Decision::kFail) {
    skip_call(tid);
    failing_thread_ = tid;
    error_ = decision.error;
  } else if (decision.action == Decision::kIgnoreThread) {
    ignored_.insert(tid);
  } else if (decision.action != Decision::kGoOn) {
    if (decision.action == Decision::kKill) kill(decision.victim, SIGKILL);
    let_go();
  }
}

void Tracer::handle_stop(int tid, int status, const std::function<Decision(const Call&)>& decide) {
  const int event = status >> 16;
  long signal = 0;
  traced_.insert(tid);
  if (WSTOPSIG(status) == (SIGTRAP | 0x80)) {
    handle_call(tid, decide);
  } else if (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK ||
             event == PTRACE_EVENT_CLONE) {
    unsigned long child = 0;
    ptrace(PTRACE_GETEVENTMSG, tid, nullptr, &child);
    if (child != 0 && !gone_.contains(static_cast<int>(child)))
      traced_.insert(static_cast<int>(child));
  } else if (event == 0) {
    signal = WSTOPSIG(status);
  }
  if (!is_letting_go_) {
    ptrace(ignored_.contains(tid) ? PTRACE_CONT : PTRACE_SYSCALL, tid, nullptr, signal);
  } else if (ptrace(PTRACE_DETACH, tid, nullptr, signal) == 0) {
    traced_.erase(tid);
    gone_.insert(tid);
  }
}

void Tracer::run(Command& awaited, Command& other,
                 const std::function<Decision(const Call&)>& decide) {
  const Alarm limit;
  while (!traced_.empty()) {
    int status = 0;
    const int tid = waitpid(-1, &status, __WALL);
    if (tid < 0 && errno == ECHILD) return;
    if (tid < 0) throw Finding("timed out while tracing");
    if (WIFSTOPPED(status)) {
      handle_stop(tid, status, decide);
      continue;
    }
    traced_.erase(tid);
    gone_.insert(tid);
    const int end = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    if (tid == other.pid) other.status = end;
    if (tid == awaited.pid) awaited.status = end;
    if (tid == awaited.pid || tid == failing_thread_) let_go();
  }
}

}  // namespace checks
