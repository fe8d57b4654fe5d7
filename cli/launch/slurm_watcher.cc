#include "cli/launch/slurm_watcher.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "ckpt/job/scheduler.h"
#include "ckpt/job/scontrol.h"
#include "ckpt/proc/processes.h"
#include "ckpt/proc/stat.h"
#include "ckpt/protocol/request.h"
#include "ckpt/state/snapshot/snapshot.h"
#include "ckpt/sys/channel.h"

namespace cr {
namespace {

// Bytes a second, until a save has shown the real speed.
constexpr double kAssumedSpeed = 200.0 * kMiB;
// An eviction begins this long before the end, plus twice the time that a save should take.
constexpr int64_t kSafetyMargin = 30 * kSecond;
// A shortened time limit is noticed within this time.
constexpr int64_t kLongestQueryInterval = 5 * kMinute;
// No query begins this near the eviction, so that a slow controller does not use up the margin.
constexpr int64_t kLastQueryLead = 20 * kSecond;
// How often start_step() may start its idle Slurm step, since a site may refuse or end that step
// every time.
constexpr int kMaxSteps = 5;

// Proportional sizes count once the pages that processes share.
uint64_t memory_below(int supervisor) {
  uint64_t bytes = 0;
  for (const int pid : list_descendants(supervisor)) {
    const String sizes = read_proc_file(pid, "smaps_rollup");
    Text kibibytes = find_field(sizes, "Pss").value_or("");
    bytes += parse_unsigned(take_word(kibibytes)).value_or(0) * kKiB;
  }
  return bytes;
}

// The speed of the save that wrote the image, if it was a full save that took long enough to tell.
std::optional<double> speed_of_save(const String& path) {
  const Result<ImageReader> image = ImageReader::open(path);
  if (!image.ok() || image->generation() != 1) return std::nullopt;
  const Result<Snapshot> snapshot = read_snapshot(*image);
  const int64_t duration = snapshot.ok() ? image->header().file_mtime - snapshot->host.realtime : 0;
  if (duration < kSecond) return std::nullopt;
  // The file's size is less than the memory's, which errs on the safe side.
  return static_cast<double>(storage::end_of_image(image->header())) * kSecond /
         static_cast<double>(duration);
}

class SlurmWatcher {
 public:
  SlurmWatcher(const JobContext& context, int supervisor)
      : image_(context.image),
        variables_(c_strings(context.scheduler_environment)),
        supervisor_(supervisor) {}

  [[noreturn]] void run() {
    for (int64_t retry_delay = kSafetyMargin;;) {
      query_job();
      const int64_t left = time_until_eviction();
      if (left > kLastQueryLead) {
        // The random part keeps the tasks of an array from asking all at once.
        const int64_t interval = std::min(left / 2, kLongestQueryInterval);
        pause(interval - static_cast<int64_t>(random_nonce() % (interval / 4)));
      } else if (pause(left)) {
        request_eviction();
        // If the job is still there afterwards, its save is slow or has failed.
        sleep_for(retry_delay);
        retry_delay = std::min(2 * retry_delay, kLongestQueryInterval);
      }
    }
  }

 private:
  Environment environment() const { return variables_.data(); }

  // If the controller does not answer, the last answer still holds.
  void query_job() {
    Result<SlurmJob> job = show_own_job(environment());
    if (!job.ok()) {
      if (description_.empty() && !std::exchange(has_warned_of_query_, true)) {
        log_warning("cannot learn the job's time limit (", job.error().message,
                    "); --stop-after saves the job in time without Slurm's help");
      }
      return;
    }
    const bool is_first = std::exchange(description_, std::move(job->description)).empty();
    // A run that is itself a step gets the signal of a grace time directly.
    if (is_first && !is_slurm_step(environ) && can_be_preempted()) steps_left_ = kMaxSteps;
    if (steps_left_ > 0 && step_ == 0 && field_of(description_, "JobState") == "RUNNING")
      start_step();
  }

  bool can_be_preempted() const {
    const String name(field_of(description_, "Partition"));
    const Result<String> partition =
        scontrol({"scontrol", "--all", "show", "partition", name}, environment());
    return partition.ok() && field_of(*partition, "PreemptMode") != "OFF";
  }

  // Slurm signals the start of a grace time only to a job's steps. So an idle step, whose end
  // prompts a query, spares the controller from being polled. The step prints a line once it runs.
  // That prompts a query too, since a grace time may have begun before there was a step to signal.
  void start_step() {
    const Result<String> srun = find_slurm_command("srun", environment());
    int ends[2];
    if (!srun.ok() || pipe2(ends, O_CLOEXEC) != 0) return;
    step_output_ = Fd(ends[0]);
    const Fd write_end(ends[1]);
    const Vector<String> command = {"srun",
                                    "--overlap",
                                    "--nodes=1",
                                    "--ntasks=1",
                                    "--mem=0",
                                    "--mpi=none",
                                    "--job-name=ckpt-grace",
                                    "/bin/sh",
                                    "-c",
                                    "echo; exec /bin/sleep infinity"};
    const int parent = getpid();
    steps_left_--;
    step_ = std::max(fork(), 0);
    if (getpid() == parent) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(0);
    // The watcher has closed its standard streams, so the pipe may have one of their numbers.
    const int output = fcntl(write_end.get(), F_DUPFD_CLOEXEC, 3);
    const int null = open("/dev/null", O_RDWR);
    for (const int stream : {STDIN_FILENO, STDERR_FILENO}) dup2(null, stream);
    dup2(output, STDOUT_FILENO);
    change_signal_mask(SIG_SETMASK, 0);
    execve(srun->c_str(), c_strings(command).data(), variables_.data());
    _exit(kExitCannotRun);
  }

  // Sleeps for `duration`, or until the step has started or ended. Returns false in those cases.
  bool pause(int64_t duration) {
    if (!wait_readable(step_output_.get(), std::max<int64_t>(duration, 0))) return true;
    char line[256];
    if (read(step_output_.get(), line, sizeof line) > 0) return false;
    step_output_ = Fd();
    if (step_ != 0) {
      kill(step_, SIGKILL);
      waitpid(std::exchange(step_, 0), nullptr, 0);
    }
    return false;
  }

  int64_t time_until_eviction() {
    constexpr int64_t kNoEviction = 2 * kLongestQueryInterval;
    // In any other state Slurm has signalled the job already, or has suspended it.
    if (field_of(description_, "JobState") != "RUNNING") return kNoEviction;
    if (number_in(description_, "PreemptTime")) return 0;
    const int64_t saving = expected_save_time();
    warn_of_short_kill_wait(saving);
    const std::optional<uint64_t> start = number_in(description_, "StartTime");
    const std::optional<uint64_t> end = number_in(description_, "EndTime");
    if (!start || !end || *end < *start || *end > INT64_MAX / kSecond) return kNoEviction;
    // The job must get at least half of each run for its own work.
    const int64_t lead =
        std::min<int64_t>(2 * saving + kSafetyMargin, (*end - *start) * kSecond / 2);
    return static_cast<int64_t>(*end) * kSecond - lead - read_clock(CLOCK_REALTIME);
  }

  int64_t expected_save_time() {
    const int64_t modified = to_nanoseconds(status_of(image_).value_or({}).st_mtim);
    if (std::exchange(image_modified_, modified) != modified)
      speed_ = speed_of_save(image_).value_or(speed_);
    return static_cast<int64_t>(static_cast<double>(memory_below(supervisor_)) / speed_ * kSecond);
  }

  void warn_of_short_kill_wait(int64_t saving) {
    if (saving < kSecond || has_warned_of_kill_wait_) return;
    if (!kill_wait_) {
      const String configuration =
          scontrol({"scontrol", "show", "config"}, environment()).value_or({});
      const size_t line = configuration.find("\nKillWait ");
      if (line == String::npos) return;
      Text rest = Text(configuration).substr(line);
      take_until(rest, '=');
      kill_wait_ = parse_unsigned(take_word(rest)).value_or(UINT16_MAX) * kSecond;
    }
    has_warned_of_kill_wait_ = saving > *kill_wait_;
    if (!has_warned_of_kill_wait_) return;
    log_warning("a save of this job may take ", human_duration(saving),
                ", but after a preemption Slurm waits only ", human_duration(*kill_wait_),
                " (KillWait); set --every to the work that you can afford to lose");
  }

  // A request can be lost, so it is repeated. Its repeats count once.
  void request_eviction() const {
    log_info(number_in(description_, "PreemptTime") ? "the job's grace time has begun"
                                                    : "the job's time limit is near",
             ", so it is evicted now");
    const uint64_t nonce = random_nonce();
    for (int repeats = 0; repeats < 5; repeats++) {
      send_request(supervisor_, {RequestKind::kEvict, nonce});
      sleep_for(kSecond);
    }
  }

  const String& image_;
  const Vector<char*> variables_;
  const int supervisor_;
  String description_;  // The latest output of `scontrol show job`.

  int steps_left_ = 0;
  int step_ = 0;  // The process id of srun.
  Fd step_output_;

  double speed_ = kAssumedSpeed;
  int64_t image_modified_ = 0;
  std::optional<int64_t> kill_wait_;
  bool has_warned_of_kill_wait_ = false;
  bool has_warned_of_query_ = false;
};

}  // namespace

void start_slurm_watcher(const JobContext& context) {
  if (!context.settings.requeue || context.settings.no_early_eviction ||
      slurm_job_id(environ).empty())
    return;
  // Slurm sends its signals to every process of the job, and the watcher has no use for them.
  const SignalsBlocked blocked;
  const int supervisor = getpid();
  const int child = fork();
  if (child < 0)
    log_warning("cannot start a process to watch the job's time limit; raise ulimit -u");
  if (child != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != supervisor) _exit(0);
  prctl(PR_SET_NAME, "ckpt-slurm");
  const int log = log_descriptor();
  close_all_except({&log, 1});
  set_action(SIGCHLD, {});
  SlurmWatcher(context, supervisor).run();
}

}  // namespace cr
