#include "ckpt/proc/seccomp_program.h"

#include <linux/seccomp.h>

#include <cstddef>
#include <optional>

#include "ckpt/proc/x86_64/audit_arch.h"

namespace cr {

namespace {

std::optional<uint32_t> predict_action(std::span<const sock_filter> program, int call) {
  uint32_t value = 0;
  for (size_t at = 0; at < program.size(); at++) {
    const sock_filter& step = program[at];
    switch (step.code) {
      case BPF_LD | BPF_W | BPF_ABS:
        if (step.k != offsetof(seccomp_data, nr) && step.k != offsetof(seccomp_data, arch))
          return std::nullopt;
        value = step.k == offsetof(seccomp_data, nr) ? call : kAuditArchitecture;
        break;
      case BPF_JMP | BPF_JA:
        at += step.k;
        break;
      case BPF_JMP | BPF_JEQ:
        at += value == step.k ? step.jt : step.jf;
        break;
      case BPF_JMP | BPF_JGT:
        at += value > step.k ? step.jt : step.jf;
        break;
      case BPF_JMP | BPF_JGE:
        at += value >= step.k ? step.jt : step.jf;
        break;
      case BPF_JMP | BPF_JSET:
        at += (value & step.k) != 0 ? step.jt : step.jf;
        break;
      case BPF_RET:
        return step.k & SECCOMP_RET_ACTION;
      default:
        return std::nullopt;
    }
  }
  return std::nullopt;
}

}  // namespace

// A trap is fatal too, since a checkpoint blocks SIGSYS.
bool seccomp_filter_kills(std::span<const sock_filter> program, int call) {
  return predict_action(program, call).value_or(SECCOMP_RET_ALLOW) <= SECCOMP_RET_TRAP;
}

bool seccomp_filter_allows(std::span<const sock_filter> program, int call) {
  return predict_action(program, call).value_or(SECCOMP_RET_KILL) >= SECCOMP_RET_LOG;
}

}  // namespace cr
