// What the processes of a part ask of their node's agent, over an abstract Unix socket. The
// messages are part of the image format, since a resumed job runs the runtime that saved it.
#pragma once

#include <netinet/in.h>

#include "ckpt/protocol/barriers.h"
#include "ckpt/record/encoding.h"
#include "ckpt/sys/channel.h"

namespace cr {

// The nonce of the agent's socket, given that of the supervisor's.
constexpr uint64_t agent_socket(uint64_t supervisor) { return supervisor ^ 2; }

// The types of the messages on a Channel to an agent. The comments name what a message carries.
enum AgentMessage : uint32_t {
  kArrive = 1,     // An Arrival. The agent answers once all parts have arrived, or one has failed.
  kRelease = 2,    // The answer to any other message.
  kAbort = 3,      // A PartFailure, in either direction.
  kAskTicket = 4,  // Answered with a uint64_t that is larger than any that a node got before.
  kAskRealAddress = 5,  // A TranslatedAddress, as is the answer.
  kAskJobAddress = 6,   // The same.
  kAskHostName = 7,     // Answered with the host name that the part had in the job's first run.
  kAskTaskServer = 8,   // A node's name, or nothing for this node. Answered with a TaskServer.
};

// A job keeps the addresses and ports of its first run. Those are its "job addresses".
struct TranslatedAddress {
  sockaddr_in6 address{};  // Or a sockaddr_in.
  uint32_t has_tcp_port = 0;
};

// Sends one message, and fills `answer` with the reply. Returns the size of the reply, or a negated
// errno. It blocks signals, so that no checkpoint finds the socket, and needs no allocator.
long ask_agent(uint64_t supervisor, AgentMessage type, ByteView question,
               std::span<uint8_t> answer);

// Rewrites an IPv4 or IPv6 address in place. `type` is kAskRealAddress or kAskJobAddress.
void translate_address(uint64_t supervisor, AgentMessage type, std::span<uint8_t> address,
                       bool has_tcp_port);

// The Error::code that says that the job has lost a node or an agent, and must end. No
// system call returns it.
inline constexpr int kNodeLost = 1 << 16;
Error lost_agent();

struct PartFailure {
  Error error;
  String node;  // Slurm's name for the node that has failed. The agent fills it in.

  template <class V>
  void fields(V& v) {
    v(1, "message", error.message);
    v(2, "code", error.code);
    v(3, "exit_status", error.exit_status);
    v(4, "transient", error.transient);
    v(5, "node", node);
  }
};

// The way of a saver or of a restart through the barriers.
class AgentLink {
 public:
  static Result<AgentLink> connect(uint64_t supervisor);

  // Readable once await_release() would not block.
  int fd() const { return channel_.fd(); }

  Status arrive(Barrier barrier, Bytes record = {}) const;
  // Fails with the error of any part that has failed.
  Result<Bytes> await_release() const;
  Status pass(Barrier barrier) const;

  template <class Answer, class Report>
  Result<Answer> exchange(Barrier barrier, const Report& report) const {
    CR_TRY(arrive(barrier, encode(report)));
    CR_ASSIGN(const Bytes answer, await_release());
    return decode<Answer>(answer);
  }

  // Makes all other parts fail with this error.
  void abort(const Error& error) const;

 private:
  explicit AgentLink(Channel channel) : channel_(std::move(channel)) {}

  Channel channel_;
};

}  // namespace cr
