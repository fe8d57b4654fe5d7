// What the supervisor and the keeper tell each other, and how both receive signals.
#pragma once

#include <csignal>

#include "ckpt/record/encoding.h"
#include "ckpt/sys/channel.h"

namespace cr {

// The parts of a siginfo_t that the supervisor passes to the keeper.
struct ReceivedSignal {
  int signal = 0;
  int code = 0;
  int tag = 0;  // si_errno.
  int sender = 0;
  uint64_t value = 0;

  siginfo_t info() const;

  template <class V>
  void fields(V& v) {
    v(1, "signal", signal);
    v(2, "code", code);
    v(3, "tag", tag);
    v(4, "sender", sender);
    v(5, "value", value);
  }
};

// Opens a signalfd for every signal. All signals must be blocked.
Result<Fd> open_signal_queue();
// Reads a signal from that descriptor without waiting. Skips signals that concern only the caller,
// such as the exit of its child.
std::optional<ReceivedSignal> next_signal(int queue);

struct KeeperMessage {
  enum class Kind : uint8_t {
    kPeerGone,
    // To the keeper.
    kSignal,
    kEvicted,
    kAwake,  // Answers each kStopped.
    // To the supervisor.
    kStarted,
    kStopped,  // `number` is the signal.
    kWakeUp,
    kWarning,
    kFailed,            // `number` is the exit status.
    kEnded,             // `number` is the leader's wait status.
    kEndedKeeperStays,  // As kEnded, but other processes live on and need their init.
    kDamaged,           // Comes before kEnded. `text` says how a trigger has damaged the job.
  };

  Kind kind = Kind::kPeerGone;
  int number = 0;
  String text;
  ReceivedSignal received;

  template <class V>
  void fields(V& v) {
    v(1, "kind", kind);
    v(2, "number", number);
    v(3, "text", text);
    v(4, "arrival", received);
  }
};

// A failure is ignored here, since next_message() reports a peer that has gone.
void send_message(const Channel& channel, const KeeperMessage& message);
void send_warning(const Channel& supervisor, String text);
// Returns nullopt if no message is waiting.
std::optional<KeeperMessage> next_message(const Channel& channel);

}  // namespace cr
