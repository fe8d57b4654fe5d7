// What the processes of a job ask of its supervisor and its keeper, over abstract Unix sockets. The
// messages are part of the image format, since a resumed job runs the runtime that saved it.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/sys/file.h"

namespace cr {

// The name of each process that helps to write an image. The keeper lets no such process outlive
// the job.
inline constexpr Text kSaverName = "ckpt-saver";
// The keeper's process name. It must differ from the supervisor's. Otherwise `pkill ckpt` would
// signal both processes, which would look like a signal to the whole process group.
inline constexpr Text kKeeperName = "job-keeper";

// A connection carries one query and its answer. The keeper answers the queries that name
// processes, since the keeper is in the job's pid namespace. `argument` is a process id, unless a
// query's comment says otherwise or the query needs none.
struct SupervisorQuery {
  enum class Kind : uint32_t {
    // The first three go to the supervisor, and the next two to the keeper.
    kContext = 1,    // Answered with the encoded JobContext, up to the end of the stream.
    kLog = 2,        // Answered with a Channel message that holds the supervisor's stderr.
    kEvicted = 3,    // The image is committed and the job exits. Answered with one byte.
    kAnnounce = 4,   // The process is about to send a trigger signal. Not answered.
    kWasSender = 5,  // Answered with one byte: 1 if the process has sent kAnnounce.

    // To the keeper, with no answer.
    kUnprotected = 16,     // A program that the runtime cannot enter is starting in the process.
    kReaped = 17,          // The process has been reaped.
    kReapedKilled = 18,    // The same, and a trigger signal had killed it.
    kTriggerArrived = 19,  // `argument` is a signal that came from outside the job.
    // These three ask for the warning that warning_for() gives. `argument` is a descriptor.
    kUsesClosedPipe = 20,
    kReadsSignalfdByStdio = 21,
    kAsksPeerCredentials = 40,
    // These three ask for the warning that warning_for() gives.
    kSeesNewPid = 41,
    kCallInterrupted = 42,
    kCannotSetGroup = 43,
    // `argument` is a trigger whose handler the job has replaced without going through the
    // wrappers.
    kReplacedHandler = 44,
    // For these three, `argument` is the id of a System V object. They are in the order of IpcType.
    kGotSystemVMemory = 45,
    kGotSystemVSemaphores = 46,
    kGotSystemVQueue = 47,
    // These three ask for the warning that warning_for() gives.
    kTracedSignalfd = 59,
    kOpensOldTerminalName = 50,
    kWatchesMessageQueue = 51,
    kAsksForIoUring = 54,  // The same, but only a trial gets the warning.

    // To the keeper, with one byte for an answer.
    kIsIntact = 22,      // 0 while it is undecided whether a trigger has damaged the job.
    kWasMember = 23,     // 1 if the process was the job's, and has been reaped lately.
    kLeadersGroup = 24,  // A LeadersGroup.
    kSignalGroup = 25,   // `argument` is a signal for the job's processes in the leader's group.
    // 1 if a trigger has probably ended the process that writes to the job's standard input.
    kIsInputCut = 48,
    // `argument` is a thread that is about to start a program which needs the injected runtime. 1
    // if the keeper now traces that thread, as it does until the exec or kStopTracing.
    kTraceExec = 55,
    kTraceGoProgram = 60,  // The same for a dynamic program, which can also do without the tracer.
    kStopTracing = 56,
    kTraceResumed = 57,  // 1 if the keeper now traces all threads of this resumed process.
    kTracedState = 58,   // A TracedState.

    // To the keeper.
    kSystemVIds = 49,  // Encoded SystemVIds, up to the end of the stream.

    // To the supervisor.
    kTerminal = 26,  // Encoded TerminalChanges, up to the end of the stream.
    // The text of an error or a warning follows the query, in the same message. Not answered.
    kProblem = 52,
    kLastProblem = 53,  // Answered with the last such text.
  };

  Kind kind = Kind::kContext;
  int32_t argument = 0;
};
static_assert(sizeof(SupervisorQuery) == 8);

// Without ckpt, the job's first process often leads a process group, and the job may signal that
// group by the leader's id. Under ckpt no such group exists. This says which processes the signal
// should reach instead.
enum class LeadersGroup : uint8_t {
  kNone = 0,         // Without ckpt there would be no such group either.
  kSupervisors = 1,  // The supervisor leads the group in the leader's place.
  kShared = 2,       // The leader is now in a group that also holds processes outside the job.
};

// /proc shows the same state for a process that job control has stopped under the keeper's tracer,
// for one that the tracer holds for a moment, and for one that a debugger holds.
enum class TracedState : uint8_t { kNotTraced = 0, kRunning = 1, kStopped = 2 };

// The System V objects that any process of the job has asked for in this run, for each IpcType.
struct SystemVIds {
  Vector<int> of_type[3];

  template <class V>
  void fields(V& v) {
    v(1, "memory", of_type[0]);
    v(2, "semaphores", of_type[1]);
    v(3, "queues", of_type[2]);
  }
};

// The nonce of the keeper's socket. Here and below, `supervisor` is the nonce of the supervisor's
// socket.
constexpr uint64_t keeper_socket(uint64_t supervisor) { return supervisor ^ 1; }

// The leader fetches the job's context each time that it executes a program.
Result<JobContext> fetch_context(uint64_t supervisor);

// The supervisor's stderr, so that ckpt's messages stay out of the job's own output.
Result<Fd> fetch_log(uint64_t supervisor);

Result<TerminalChanges> fetch_terminal_changes(uint64_t supervisor);
Result<SystemVIds> fetch_system_v_ids(uint64_t supervisor);

// Tells the supervisor that the image is on disk and that the job is about to exit. Returns once
// the supervisor has answered.
Status report_eviction(uint64_t supervisor);

// The receiver of a trigger asks whether the sender belongs to the job, but the sender may have
// exited by then. So a member tells the keeper before it sends a trigger signal. The functions from
// here on need no allocator.
void announce_signal_sender(uint64_t supervisor);
bool was_signal_sender(uint64_t supervisor, int pid);

inline constexpr size_t kLongestProblem = 2000;
// Has the errors and warnings of this process sent to the supervisor too, if there is one.
void forward_problems_to(uint64_t supervisor);
// Returns the last of them from any process of the job, or empty text.
Text ask_for_last_problem(uint64_t supervisor, std::span<char> buffer);

void tell_keeper(uint64_t supervisor, SupervisorQuery::Kind kind, int pid);
// Returns nullopt if the keeper is out of reach.
std::optional<uint8_t> ask_keeper(uint64_t supervisor, SupervisorQuery::Kind kind, int pid = 0);
// Waits however long the keeper takes. Returns nullopt only once the keeper has gone.
std::optional<uint8_t> ask_keeper_until_answered(uint64_t supervisor, SupervisorQuery::Kind kind,
                                                 int pid);

// Returns false while the keeper cannot rule out that a trigger has damaged the job, or does not
// answer. The keeper ends a job that it finds damaged. Returns true if there is no keeper.
bool is_job_intact(uint64_t supervisor);

// The trigger that a wait status shows to have killed a process, or 0. A program that catches a
// signal in order to clean up exits with 128 plus the signal's number, by convention.
int killing_trigger(int wait_status, SignalSet triggers);

// The warning that a kind of query asks for, or empty text. If the query names a descriptor, the
// warning follows the descriptor's number.
Text warning_for(SupervisorQuery::Kind kind);

// Meaningful only for the kinds that ask for a warning.
constexpr bool names_descriptor(SupervisorQuery::Kind kind) {
  return kind <= SupervisorQuery::Kind::kAsksPeerCredentials;
}

}  // namespace cr
