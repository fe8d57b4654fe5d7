// What the processes of a job ask of its supervisor and its keeper, over abstract Unix sockets. The
// messages are part of the image format, since a resumed job runs the runtime that saved it.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/sys/file.h"

namespace cr {

// The name of each process that helps to write an image. The keeper lets none outlive the job.
inline constexpr Text kSaverName = "ckpt-saver";
// Not "ckpt": a signal sent to the supervisor and the keeper by that name would pass for one to the
// group.
inline constexpr Text kKeeperName = "job-keeper";

// A connection carries one query and its answer. The keeper answers the queries that name
// processes, since it is in the job's pid namespace.
struct SupervisorQuery {
  enum class Kind : uint32_t {
    kContext = 1,    // Answered with the encoded JobContext, up to the end of the stream.
    kLog = 2,        // Answered with a Channel message that holds the supervisor's stderr.
    kEvicted = 3,    // The image is committed and the job exits. Answered with one byte.
    kAnnounce = 4,   // The process is about to send a trigger signal. Not answered.
    kWasSender = 5,  // Answered with one byte: 1 if the process has sent kAnnounce.

    // To the keeper, with no answer.
    kUnprotected = 16,     // A program that the runtime cannot enter is starting in the process.
    kReaped = 17,          // The process has been reaped.
    kReapedKilled = 18,    // The same, and a trigger signal had killed it.
    kTriggerArrived = 19,  // `pid` is a signal that came from outside the job.
    kUsesClosedPipe = 20,  // `pid` is a descriptor, in this and the next two.
    kReadsSignalfdByStdio = 21,
    kAsksPeerCredentials = 40,
    kSeesNewPid = 41,  // This and the next two only ask for a warning.
    kCallInterrupted = 42,
    kCannotSetGroup = 43,
    kReplacedHandler = 44,   // `pid` is a trigger for which the job has set a handler past ckpt.
    kGotSystemVMemory = 45,  // `pid` is an id, in this and the next two. They follow IpcType.
    kGotSystemVSemaphores = 46,
    kGotSystemVQueue = 47,
    kOpensOldTerminalName = 50,  // This and the next only ask for a warning.
    kWatchesMessageQueue = 51,
    // To the keeper, with one byte for an answer.
    kIsIntact = 22,      // 0 while it is undecided whether a trigger has damaged the job.
    kWasMember = 23,     // 1 if the process was the job's, and has been reaped lately.
    kLeadersGroup = 24,  // A LeadersGroup.
    kSignalGroup = 25,   // `pid` is a signal for the job's processes in the leader's group.
    kIsInputCut = 48,    // 1 if a trigger has probably ended the writer of standard input.
    // To the keeper.
    kSystemVIds = 49,  // Encoded SystemVIds, up to the end of the stream.
    // To the supervisor.
    kTerminal = 26,  // Encoded TerminalChanges, up to the end of the stream.
  };

  Kind kind = Kind::kContext;
  int32_t pid = 0;
};
static_assert(sizeof(SupervisorQuery) == 8);

// What a signal for the process group with the leader's id is to reach, while there is no such
// group.
enum class LeadersGroup : uint8_t {
  kNone = 0,         // Without ckpt there would be no such group either.
  kSupervisors = 1,  // The supervisor leads it in the leader's place.
  kShared = 2,       // The leader is now in a group that holds strangers too.
};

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

constexpr uint64_t keeper_socket(uint64_t supervisor) { return supervisor ^ 1; }

// The leader fetches the job's context each time that it executes a program.
Result<JobContext> fetch_context(uint64_t supervisor);

// The supervisor's stderr, so that ckpt's messages stay out of the job's own output.
Result<Fd> fetch_log(uint64_t supervisor);

Result<TerminalChanges> fetch_terminal_changes(uint64_t supervisor);
Result<SystemVIds> fetch_system_v_ids(uint64_t supervisor);

// The image is on disk and the job is about to exit. Returns once the supervisor knows.
Status report_eviction(uint64_t supervisor);

// A signal's sender may have exited before its target asks whether it belongs to the job, so a
// member that is about to send a trigger signal says so first. The functions from here on need no
// allocator.
void announce_signal_sender(uint64_t supervisor);
bool was_signal_sender(uint64_t supervisor, int pid);

void tell_keeper(uint64_t supervisor, SupervisorQuery::Kind kind, int pid);
// Returns nullopt if the keeper is out of reach.
std::optional<uint8_t> ask_keeper(uint64_t supervisor, SupervisorQuery::Kind kind, int pid = 0);

// Returns false while the keeper cannot rule out that a trigger has damaged the job, or does not
// answer. The keeper ends a job that it finds damaged.
bool is_job_intact(uint64_t supervisor);

// The trigger that a wait status shows to have killed a process, or 0. A program that catches a
// signal in order to clean up exits with 128 and its number, by convention.
int killing_trigger(int wait_status, SignalSet triggers);

// The warning that a kind of query asks for, or empty text. If the query names a descriptor, the
// warning follows the descriptor's number.
Text warning_for(SupervisorQuery::Kind kind);

constexpr bool names_descriptor(SupervisorQuery::Kind kind) {
  return kind <= SupervisorQuery::Kind::kAsksPeerCredentials;
}

}  // namespace cr
