#include "ckpt/protocol/fifo_readers.h"

#include "ckpt/protocol/request.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

constexpr int64_t kRetryInterval = 10 * kMillisecond;
constexpr int64_t kSilentWait = kSecond;

SignalSet signals_that_end_the_wait(const Settings& settings) {
  SignalSet signals = settings.evict_on;
  for (int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
    if (get_action(signal).handler != kIgnoreHandler) signals |= signal_bit(signal);
  }
  return signals & ~settings.save_on;
}

int await_reader(const String& path, SignalSet ending) {
  const Result<FileStatus> status = status_of(path);
  if (!status.ok() || !S_ISFIFO(status->st_mode)) return 0;
  const String reason = cat("the job waits for a process to read the FIFO ", quote(path));
  const SignalSet awaited = ending | signal_bit(kControlSignal);
  const timespec at_once{};
  for (int64_t waited = 0;; waited += kRetryInterval) {
    if (sys(SYS_openat, AT_FDCWD, path.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC) != -ENXIO) {
      return 0;
    }
    if (waited == kSilentWait) log_info(reason);
    // Sleep outside sigtimedwait(). During that call /proc shows the awaited signals as unblocked,
    // and `ckpt save` would not send its request.
    sleep_for(kRetryInterval);
    siginfo_t info{};
    const long signal = sys(SYS_rt_sigtimedwait, &awaited, &info, &at_once, sizeof awaited);
    if (signal > 0 && signal != kControlSignal) return static_cast<int>(signal);
    if (const std::optional<Request> request = as_request(info); request && waited > kSilentWait) {
      send_reply(request->value, Reply::kFailed, cat("there is nothing to save yet: ", reason));
    }
  }
}

}  // namespace

int await_fifo_readers(const Settings& settings) {
  for (const String* path : {&settings.stdout_file, &settings.stderr_file}) {
    if (path->empty()) continue;
    if (const int signal = await_reader(*path, signals_that_end_the_wait(settings))) return signal;
  }
  return 0;
}

}  // namespace cr
