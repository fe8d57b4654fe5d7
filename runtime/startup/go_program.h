// Go makes its own system calls, even when it is linked with libc. So no wrapper sees it change
// files or start programs, and it is better served by the tracer.
#pragma once

namespace cr {

// Executes this program again, with the injected runtime, if the keeper can trace it. Otherwise,
// and in that second start, this returns. None of the program's code may have run.
void execute_again_under_tracer(char** argv, char** environment);

}  // namespace cr
