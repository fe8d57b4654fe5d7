// Decides, in the keeper, what each signal means for the leader: a request, a signal to pass on, or
// nothing because the leader has a copy of its own.
#pragma once

#include <array>

#include "ckpt/job/settings.h"
#include "ckpt/protocol/request.h"
#include "ckpt/requests/trigger_copies.h"
#include "supervisor/keeper_channel.h"
#include "supervisor/unprotected_processes.h"

namespace cr {

class SignalRelay {
 public:
  // The supervisor's channel is for warnings. The job's processes descend from `ancestor`.
  SignalRelay(int leader, int ancestor, const Settings& settings, const Channel& supervisor,
              UnprotectedProcesses& unprotected);

  // A signal for the whole process group reaches both the keeper and the supervisor, the keeper
  // first.
  void keeper_received(const ReceivedSignal& received);
  void supervisor_received(const ReceivedSignal& received);
  // A process of the job has passed this trigger on to the leader.
  void member_received(int signal);
  // The supervisor runs again after a stop, and will now report the signals that came meanwhile.
  void supervisor_woke();

  // A process of the job is about to send a trigger signal, and may have exited by the time that
  // the signal's sender is looked up.
  void note_sender(int pid);
  bool was_sender(int pid) const;

  // Sends the requests that are due. Returns the nanoseconds until it should be called again.
  int64_t send_requests();

 private:
  struct Sender {
    int pid;
    int64_t announced;  // When, on CLOCK_MONOTONIC.
  };

  // A request that the leader has not been sent yet, or that is to be repeated.
  struct Pending {
    Request request;
    int64_t due = 0;
    int64_t interval = 0;              // The time between repeats; 0 if it is sent once.
    int64_t timeout_restarted_at = 0;  // When the delivery timeout last began again, as it does
                                       // while the leader is stopped or busy with the image.
    bool is_repeat = false;            // The leader has been sent it before.
    bool is_reported = false;  // Its delivery has timed out before, so no second report is due.
  };

  bool queue_if_request(const ReceivedSignal& received);
  bool is_from_job(const ReceivedSignal& received) const;
  void queue(const Request& request);
  void forward(const ReceivedSignal& received) const;
  bool try_to_send(const Request& request, int64_t waited) const;
  bool give_up_if_undeliverable(Pending& pending) const;
  void report_undeliverable(const Request& request, bool has_runtime) const;

  int leader_;
  int ancestor_;
  SignalSet evict_on_;
  SignalSet triggers_;
  const Channel& supervisor_;
  UnprotectedProcesses& unprotected_;
  // For each signal, the copies that have so far reached only the keeper, or only the supervisor.
  std::array<UnmatchedCopies, kLastSignal + 1> at_keeper_{};
  std::array<UnmatchedCopies, kLastSignal + 1> at_supervisor_{};
  Vector<Sender> senders_;
  Vector<Pending> pending_;
  std::array<uint64_t, 64> delivered_{};  // The values of the latest requests that were sent.
  size_t delivered_count_ = 0;
};

}  // namespace cr
