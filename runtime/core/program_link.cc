#include "runtime/core/program_link.h"

#include <climits>

#include "ckpt/base/stack_text.h"
#include "ckpt/sys/syscall.h"

namespace cr {

static char own_program[PATH_MAX];
bool has_wrong_program_link = false;

void set_own_program(Text path) {
  if (path != own_program) own_program[path.copy(own_program, sizeof own_program - 1)] = '\0';
  has_wrong_program_link = !path.empty();
}

const char* replace_program_link(const char* path) {
  if (path == nullptr) return path;
  const Text given = path;
  if (!given.starts_with("/proc/") || !given.ends_with("/exe")) return path;
  StackText<32> by_id;
  by_id.add("/proc/").add_number(own_pid()).add("/exe");
  const bool is_link =
      given == "/proc/self/exe" || given == "/proc/thread-self/exe" || given == by_id.text();
  return is_link ? own_program : path;
}

}  // namespace cr
