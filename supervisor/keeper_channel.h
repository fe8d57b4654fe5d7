// What the supervisor and the keeper tell each other, and how both receive signals.
#pragma once

#include <csignal>

#include "ckpt/record/encoding.h"
#include "ckpt/sys/channel.h"

namespace cr {

// The parts of a siginfo_t that the supervisor passes to the keeper.
struct ReceivedSignal {
  int signal = 0;
  int code = 0;    // si_code.
  int tag = 0;     // si_errno, in which a request carries its kind; see ckpt/protocol/request.cc.
  int sender = 0;  // si_pid.
  uint64_t value = 0;  // si_value.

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
    // Never sent. next_message() returns it once the other process has closed the channel.
    kPeerGone,
    // To the keeper.
    kSignal,   // The supervisor has received the signal in `received`.
    kEvicted,  // The leader has reported an eviction, and is about to exit.
    kAwake,    // Answers each kStopped, once the supervisor runs again.
    // To the supervisor.
    kStarted,  // The leader has been started.
    // The signal in `number` has stopped the leader. The supervisor then stops itself too.
    kStopped,
    // The leader runs again, or has ended. The arrival of this message makes the kernel continue
    // the stopped supervisor. It is repeated until kAwake comes.
    kWakeUp,
    kWarning,   // The supervisor prints `text`.
    kFailed,    // ckpt itself has failed. `text` says why, and `number` is the exit status.
    kEnded,     // `number` is the leader's wait status.
    kDamaged,   // Comes before kEnded. `text` says how a trigger has damaged the job.
    kReleased,  // In place of kEnded: an attached job runs on without ckpt.
  };

  Kind kind = Kind::kPeerGone;
  int number = 0;
  String text;
  ReceivedSignal received;
  bool keeper_stays = false;  // In the last message: processes that live on still need the keeper.

  template <class V>
  void fields(V& v) {
    v(1, "kind", kind);
    v(2, "number", number);
    v(3, "text", text);
    v(4, "arrival", received);
    v(5, "keeper_stays", keeper_stays);
  }
};

// A failure is ignored here, since next_message() reports a peer that has gone.
void send_message(const Channel& channel, const KeeperMessage& message);
void send_warning(const Channel& supervisor, String text);
// Returns nullopt if no message is waiting.
std::optional<KeeperMessage> next_message(const Channel& channel);

}  // namespace cr
