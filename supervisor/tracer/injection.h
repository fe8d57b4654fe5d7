// Copies the injected runtime into a tracee.
#pragma once

#include "ckpt/protocol/tracing.h"

namespace cr {

// Gives the runtime's ELF file, which only the ckpt command holds.
void set_injected_runtime(ByteView file);

// Whether the process runs a program that is to get the injected runtime.
bool can_take_runtime(int pid, bool even_if_dynamic);

// Lets a thread that is stopped at the event of an exec run to the end of that call.
Status finish_exec(int tid);

// The thread must be stopped outside a system call. Its registers and its signal mask are the same
// afterwards, and none of the runtime's code has run.
Result<InjectedRuntime> inject_runtime(int tid);

// Writes what kStart takes in place of the stack that exec leaves, and returns its address.
Result<uint64_t> write_environment(int tid, const InjectedRuntime& runtime,
                                   std::span<const String> entries);

}  // namespace cr
