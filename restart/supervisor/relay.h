// Decides, in the keeper, what each signal means for the leader: a request, a signal to pass on, or
// nothing because the leader has a copy of its own.
#pragma once

#include <array>

#include "ckpt/job/request.h"
#include "ckpt/job/settings.h"
#include "restart/supervisor/notes.h"

namespace cr {

class Relay {
 public:
  // The supervisor's channel is for warnings.
  Relay(int leader, const Settings& settings, const Channel& supervisor);

  // A signal for the whole group reaches both, and the keeper first.
  void keeper_received(const Arrival& arrival);
  void supervisor_received(const Arrival& arrival);
  // While the supervisor was stopped, its copies of signals were waiting.
  void supervisor_woke();

  void note_sender(int pid);
  bool was_sender(int pid) const;

  // Sends the requests that are due. Returns how long until more may be, or -1.
  int64_t send_requests();

 private:
  // Copies of one signal that one of the two has received and the other has not.
  struct Unmatched {
    int count = 0;
    int64_t latest = 0;

    void add();
    bool take();
  };

  struct Sender {
    int pid;
    int64_t announced;
  };

  struct Pending {
    Request request;
    int64_t due = 0;
    int64_t interval = 0;  // Until it is repeated; 0 if it is sent once.
  };

  bool queue_if_request(const Arrival& arrival);
  bool is_from_job(const Arrival& arrival) const;
  void queue(const Request& request);
  void forward(const Arrival& arrival) const;
  void give_up(const Request& request) const;

  int leader_;
  SignalSet evict_on_;
  SignalSet triggers_;
  const Channel& supervisor_;
  std::array<Unmatched, kLastSignal + 1> at_keeper_{};
  std::array<Unmatched, kLastSignal + 1> at_supervisor_{};
  Vector<Sender> senders_;
  Vector<Pending> pending_;
};

}  // namespace cr
