#include <sys/ptrace.h>
#include <sys/user.h>

#include <cstddef>

#include "../tracer.h"

namespace checks {

void skip_call(int tid) { ptrace(PTRACE_POKEUSER, tid, offsetof(user_regs_struct, orig_rax), -1L); }

void set_call_result(int tid, long result) {
  ptrace(PTRACE_POKEUSER, tid, offsetof(user_regs_struct, rax), result);
}

}  // namespace checks
