// Requests to a job, which travel in the siginfo of the control signal. The kernel lets only the
// job's user and root send them. Every process of the job maps a marker by which `ckpt save`
// recognises it, and passes requests on to the job's leader. Nothing here needs an allocator.
#pragma once

#include <optional>

#include "ckpt/base/containers.h"
#include "ckpt/sys/signals.h"

namespace cr {

// The values are part of the image format, since a resumed job runs the runtime that saved it.
enum class RequestKind : uint8_t {
  // The value says where replies go. An odd value is the nonce of a socket, and 0 means that nobody
  // waits. Any other value names a member and its call; see member_as_requester().
  kSave = 1,
  kEvict = 2,    // As kSave, and the job then exits.
  kTrigger = 3,  // The value is a trigger signal that reached the sender from outside the job.
  kJoin = 4,     // From the saver to a member; the value names the saver's socket.
  // Parks a thread. The value is 0, or the saver's nonce if the saver is waking a process that job
  // control had stopped.
  kPark = 5,
  kCall = 6,  // From a thread to itself, for the API.
  // Carries setuid() and similar calls to threads whose ids glibc no longer knows.
  kSetId = 7,
  kRecheck = 8,  // Makes the leader look at its request queue again.
  // To a member that called for a checkpoint. The value has a Reply in its low half, and the call's
  // number in its high half. An older leader leaves the number 0.
  kAnswer = 9,
  // Makes a process turn the trigger signals that it has blocked and pending into requests.
  kTakeTriggers = 10,
  // Another part of the job has begun a checkpoint. Only a runtime that knows parts is sent this.
  kInvite = 11,
};

// The version of the requests that this ckpt understands. It rises when a kind is added or changes
// its meaning. A request has room for versions up to 16.
inline constexpr uint32_t kRequestProtocol = 1;

struct Request {
  RequestKind kind = RequestKind::kSave;
  uint64_t value = 0;
  int sender = 0;  // Filled in on arrival; 0 from outside the receiver's pid namespace.
  // The oldest version that serves this request correctly. An older runtime refuses it.
  uint32_t protocol = 1;
};

inline bool asks_for_checkpoint(const Request& request) {
  return request.kind == RequestKind::kSave || request.kind == RequestKind::kEvict ||
         request.kind == RequestKind::kTrigger || request.kind == RequestKind::kInvite;
}

// send_request() and send_request_to_thread() return 0 or a negated errno. A request can be lost,
// to an exec or to glibc taking the signal over, so callers repeat the request until they hear
// back. Repeats of a kSave or kEvict count once if they have the same value, other than 0.
siginfo_t request_info(Request request);
long send_request(int pid, Request request);
long send_request_to_thread(int tid, Request request);
std::optional<Request> as_request(const siginfo_t& info);

// A reply is one datagram to SocketName(value): this byte, then a message. The requester checks the
// sender's user with SO_PASSCRED. kReceived says that the request is in the queue, and kSaved or
// kFailed follows it.
enum class Reply : char { kReceived = 'H', kSaved = 'S', kFailed = 'F' };
void send_reply(uint64_t nonce, Reply reply, Text message = {});
// Answers a request whose protocol is newer than kRequestProtocol.
void refuse_protocol(const Request& request);

// How the marker shows in /proc/PID/maps. A process that has the marker handles or blocks the
// control signal.
inline constexpr Text kMarkerPath = "/memfd:ckpt-job (deleted)";

// Maps the marker's one page, at `address` if that is not 0. Returns the address or a negated
// errno.
long map_marker(uint64_t address = 0);

}  // namespace cr
