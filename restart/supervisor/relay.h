// Decides, in the keeper, what each signal means for the leader: a request, a signal to pass on, or
// nothing because the leader has a copy of its own.
#pragma once

#include <array>

#include "ckpt/job/request.h"
#include "ckpt/job/settings.h"
#include "restart/supervisor/notes.h"
#include "restart/supervisor/unprotected.h"

namespace cr {

class Relay {
 public:
  // The supervisor's channel is for warnings.
  Relay(int leader, const Settings& settings, const Channel& supervisor,
        UnprotectedProcesses& unprotected);

  // A signal for the whole group reaches both, and the keeper first.
  void keeper_received(const Arrival& arrival);
  void supervisor_received(const Arrival& arrival);
  // A process of the job has passed this trigger on to the leader.
  void member_received(int signal);
  // While the supervisor was stopped, its copies of signals were waiting.
  void supervisor_woke();

  void note_sender(int pid);
  bool was_sender(int pid) const;

  // Sends the requests that are due. Returns how long until more may be.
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
    int64_t interval = 0;       // Until it is repeated; 0 if it is sent once.
    int64_t unheard_since = 0;  // Since when the leader has had no good reason not to take it.
    bool is_repeat = false;     // The leader has been sent it before.
    bool is_reported = false;
  };

  bool queue_if_request(const Arrival& arrival);
  bool is_from_job(const Arrival& arrival) const;
  void queue(const Request& request);
  void forward(const Arrival& arrival) const;
  bool try_to_send(const Request& request, int64_t waited) const;
  bool give_up_if_unheard(Pending& pending) const;
  void report_unheard(const Request& request, bool has_runtime) const;

  int leader_;
  SignalSet evict_on_;
  SignalSet triggers_;
  const Channel& supervisor_;
  UnprotectedProcesses& unprotected_;
  std::array<Unmatched, kLastSignal + 1> at_keeper_{};
  std::array<Unmatched, kLastSignal + 1> at_supervisor_{};
  Vector<Sender> senders_;
  Vector<Pending> pending_;
  std::array<uint64_t, 64> delivered_{};  // The values of the latest requests that were sent.
  size_t delivered_count_ = 0;
};

}  // namespace cr
