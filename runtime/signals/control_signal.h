// Keeps ckpt's handler installed for the control signal, and sends requests to the leader. The
// signal is number 33, which glibc reserves for setuid() and so never lets a program block.
#pragma once

#include "ckpt/protocol/request.h"

namespace cr {

using SignalHandler = void(int, siginfo_t*, void*);

// Records which function is ckpt's handler, and installs it.
void set_control_handler(SignalHandler* handler);

// Installs ckpt's handler again if glibc has put its own in place. glibc does so when it creates
// its first thread, so whatever may have created one calls this afterwards. It costs one system
// call.
void claim_control_signal();

// glibc's handler, to which ckpt's must pass the signals of setuid(); or null.
SignalHandler* glibc_control_handler();

// ckpt's handlers use a thread's alternate stack, since the thread's ordinary stack may be nearly
// full. Returns SA_ONSTACK, or 0 once the job has set up an alternate stack that is too small for
// them.
uint64_t alternate_stack_flag();
// Takes the size of a new alternate stack. Returns true if alternate_stack_flag() has changed.
bool note_alternate_stack(size_t size);

// Sends the request to the leader. Returns false if this process has outlived its job, or has only
// inherited the job's environment, or if the signal cannot be queued.
bool pass_to_leader(Request request);

}  // namespace cr
