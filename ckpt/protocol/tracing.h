// What the tracer, which is part of the keeper, and the injected runtime tell each other. All of it
// is part of the image format, since a resumed job runs the runtime that saved it.
//
// The tracer makes a stopped thread run the runtime's entry point with a TracerCommand. The runtime
// answers with a Trap. Both travel in registers, because the tracer cannot reach the memory of a
// process that is not dumpable. x86_64/trap.S says which registers.
#pragma once

#include <csignal>

#include "ckpt/base/range.h"
#include "ckpt/base/result.h"
#include "ckpt/sys/system_call.h"

namespace cr {

enum class TracerCommand : uint64_t {
  // Argument 0 is the address of argc, argv and the environment, laid out as exec leaves them.
  // The next three are those of kOldThread.
  kStart = 1,
  kSystemCall = 2,  // The arguments are those of the job's call.
  // For a thread, argument 1 is how many of the job's seccomp filters it has inherited, if not -1.
  kNewThread = 3,  // For these two, argument 0 is the thread that has made the caller.
  kNewProcess = 4,
  // For a thread that is older than the runtime. Arguments 1 to 3 are its rseq area, size and
  // signature.
  kOldThread = 5,
  kRelease = 6,  // The tracer is about to leave the process for good.
};

enum class TrapKind : uint64_t {
  // The command is done. Word 0 is the result of a kSystemCall, and otherwise signals to unblock.
  kReturn = 1,
  kRepeatCall = 2,  // The thread is to make the system call itself.
  // The tracer is to leave the process. After kSystemCall this is also a kRepeatCall, and otherwise
  // a kReturn.
  kRelease = 3,
  kBeforeExec = 4,  // Word 0 is the signal mask for the new program.
  // The control signal's handler begins or ends. Words 0 to 3 are an InterruptedCall, which the
  // tracer gives at the beginning and takes at the end. Words 4 and 5 are an InjectedRuntime.
  kEnterHandler = 5,
  kLeaveHandler = 6,
};

// A system call that the thread will make again once the control signal's handler has returned.
struct InterruptedCall {
  static constexpr int64_t kNone = -1;

  int64_t number = kNone;
  int64_t result = 0;         // What the kernel returned: -EINTR or one of its codes for a restart.
  int64_t time_left = kNone;  // Of its timeout, in nanoseconds.
  int64_t bytes_done = 0;     // Of a transfer that was cut short.
};

// Where the runtime lies in a process. The work area holds the stacks on which commands run, and
// after them a scratch area for each thread, through which the tracer passes changed arguments.
struct InjectedRuntime {
  static constexpr int kStacks = 32;
  static constexpr uint64_t kStackSize = 256 * kKiB;
  static constexpr int kScratchAreas = 16384;
  static constexpr uint64_t kScratchSize = 256;
  static constexpr uint64_t kWorkAreaSize = kStacks * kStackSize + kScratchAreas * kScratchSize;

  uint64_t entry = 0;
  uint64_t work_area = 0;

  uint64_t stack_top(int index) const { return work_area + (index + 1) * kStackSize; }
  uint64_t scratch(int index) const { return stack_top(kStacks - 1) + index * kScratchSize; }
};

struct Trap {
  static constexpr uint64_t kMagic = 0x70617274'74706b63;

  TrapKind kind = TrapKind::kReturn;
  union {
    uint64_t word;
    InterruptedCall call = {};
  };
  InjectedRuntime runtime;
};
static_assert(sizeof(Trap) == 7 * sizeof(uint64_t));

// Linux on x86-64 never sends this signal, and programs have no use for it.
inline constexpr int kTrapSignal = SIGSTKFLT;

// Sends `signal` to the calling thread with the trap in its registers, and returns whether the
// tracer has taken it. While the tracer stops the thread at each system call, the signal is 0.
// Otherwise it is kTrapSignal, which this unblocks and the tracer discards.
extern "C" bool cr_trap(Trap* trap, int signal);

// The descriptor whose file a call changes, or whose meaning it changes; otherwise -1. Such a call
// goes to the runtime if the descriptor is that of a regular file. `call` is in its modern form.
int descriptor_changed_by(const SystemCall& call);

// The descriptor that a call reads or writes as a stream; otherwise -1. The runtime must see the
// first such call for each descriptor; see ckpt/job/unused_pipes.h.
int descriptor_used_by(const SystemCall& call);

// Like fstatat(), but returns only the file's type, or 0. It makes no file server write its cache
// back.
unsigned type_of_file(int directory, const char* path, int at_flags);

// Why ptrace has refused to seize a thread, and what the user can do.
String explain_refused_trace(int tid);

// Tests whether this process may trace its children.
Status probe_tracing();

}  // namespace cr
