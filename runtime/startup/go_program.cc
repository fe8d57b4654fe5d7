#include "runtime/startup/go_program.h"

#include <sys/auxv.h>

#include "ckpt/protocol/membership.h"
#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/state/paths/path_utils.h"

namespace cr {

// The second start is known by the "/." in its path. Without that mark, a program into which the
// runtime cannot be injected would start again for ever.
void execute_again_under_tracer(char** argv, char** environment) {
  const std::optional<Membership> membership =
      parse_membership(find_variable(environment, kMembershipVariable).value_or(""));
  const bool was_started_by_dynamic_linker = getauxval(AT_BASE) == 0;
  if (!membership || was_started_by_dynamic_linker ||
      directory_name(pointer_to<char>(getauxval(AT_EXECFN))).ends_with("/."))
    return;
  const String program = read_link("/proc/self/exe").value_or({});
  const String path = cat(directory_name(program), "/./", base_name(program));
  const auto ask = [&](SupervisorQuery::Kind kind) {
    return ask_keeper(membership->supervisor, kind, own_pid()) == 1;
  };
  if (ask(SupervisorQuery::Kind::kTraceGoProgram)) sys(SYS_execve, path.c_str(), argv, environment);
  ask(SupervisorQuery::Kind::kStopTracing);
}

}  // namespace cr
