// What the supervisor and the keeper tell each other, and how both receive signals.
#pragma once

#include <csignal>

#include "ckpt/image/encoding.h"
#include "ckpt/sys/channel.h"

namespace cr {

// A signal as it arrived.
struct Arrival {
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

// All signals must be blocked.
Result<Fd> open_signal_queue();
// Passes over those that are the caller's own business, such as the exit of its child.
std::optional<Arrival> next_signal(int queue);

struct Note {
  enum class Kind : uint8_t {
    kPeerGone,
    // To the keeper.
    kSignal,
    kEvicted,
    kAwake,  // Answers each kStopped.
    // To the supervisor.
    kStopped,  // `number` is the signal.
    kWakeUp,
    kWarning,
    kFailed,            // `number` is the exit status.
    kEnded,             // `number` is the leader's wait status.
    kEndedKeeperStays,  // The same, but other processes live on and need their init.
    kDamaged,           // Comes before kEnded. `text` says how a trigger has damaged the job.
  };

  Kind kind = Kind::kPeerGone;
  int number = 0;
  String text;
  Arrival arrival;

  template <class V>
  void fields(V& v) {
    v(1, "kind", kind);
    v(2, "number", number);
    v(3, "text", text);
    v(4, "arrival", arrival);
  }
};

// A peer that has gone shows on the receiving side.
void send_note(const Channel& channel, const Note& note);
void send_warning(const Channel& supervisor, String text);
// Does not wait for one.
std::optional<Note> next_note(const Channel& channel);

}  // namespace cr
