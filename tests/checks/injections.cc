#include <sys/wait.h>

#include <cstdio>
#include <cstring>
#include <ctime>

#include "../jobs/generated/contract.h"
#include "fault.h"
#include "rounds.h"

namespace checks {
namespace {

constexpr unsigned kRoundsPerJob = 25;
constexpr int kEvicted = 85;
constexpr int kWrongData = 1;
constexpr const char* kOperationNames[] = {"save", "eviction", "restart"};

using Tally = std::map<std::string, unsigned>;

// One job, which goes from round to round by way of its image.
class Series {
 public:
  Series(const Options& options, uint64_t seed, Tally& tally)
      : options_(options),
        job_(options, seed, !options.target.empty()),
        chance_(seed),
        tally_(tally) {}

  const Job& job() const { return job_; }
  const std::string& last_fault() const { return last_fault_; }

  void begin() {
    job_.start();
    change();
    job_.save(false);
    saved_ = current_;
  }

  // False if no fault happened, as in each operation's first round, which only takes its profile.
  bool round() {
    const auto operation = static_cast<Operation>(chance_() % std::size(kOperationNames));
    Profile& profile = profiles_[operation];
    const Fault fault = choose_fault(profile, options_.target, chance_);
    if (!profile.empty() && fault.occurrence == 0) return false;
    last_fault_ = std::string(kOperationNames[static_cast<int>(operation)]) + ", " +
                  fault.site.name() + " number " + std::to_string(fault.occurrence);
    change();
    if (operation == Operation::kRestart) job_.kill();
    log_size_ = job_.log().size();
    Injection injection = inject(job_, operation, fault);
    last_fault_ += " (" + injection.detail + ")";
    const Site site = injection.happened ? fault.site : Site();
    const bool is_saved = operation != Operation::kRestart && await_checkpoint(injection, site);
    const std::string outcome =
        operation == Operation::kRestart ? judge_restart(site) : judge_checkpoint(operation, site);
    job_.kill();
    check_image(operation != Operation::kRestart, is_saved || outcome == "evicted");
    if (injection.happened) {
      tally_[std::string(kOperationNames[static_cast<int>(operation)]) + ": " + outcome]++;
    } else {
      std::erase_if(profile,
                    [&](const auto& entry) { return entry.first.process == fault.site.process; });
      profile.merge(injection.profile);
    }
    return injection.happened;
  }

 private:
  void change() {
    if (!job_.tell(COMMAND_CHANGE)) throw Finding("the resumed job found wrong data");
    current_ = job_.observe_running();
  }

  // Whether the requester was told that the image is on disk.
  bool await_checkpoint(Injection& injection, const Site& site) {
    if (injection.requester.wait() == 0) return true;
    // On a busy host, ckpt may find a traced process stopped at every look.
    if (site.process.empty() && job_.log().find("stopped", log_size_) == std::string::npos) {
      throw Finding("a checkpoint failed without a fault");
    }
    // Its request may be under way. A second one is served after it.
    return site.process == "requester" && job_.begin_save(false).wait() == 0;
  }

  std::string judge_checkpoint(Operation operation, const Site& site) {
    const bool is_fatal = site.kills("supervisor") || site.kills("keeper");
    const std::optional<Record> after = is_fatal ? std::nullopt : job_.observe();
    if (after) {
      expect_equal(current_, *after, "the job runs on, changed");
      if (job_.tell(COMMAND_DRAIN)) return "ran on";
    }
    const int status = job_.supervisor().wait();
    if (status == kEvicted && operation == Operation::kEviction) return "evicted";
    if (status == kWrongData) throw Finding("the job ran on, and its queues had lost data");
    // The job may end only with the processes that stand for it, or that hold its queues' data.
    const bool holds_data = site.process == "queues" ? site.harm != Harm::kKillSaver
                                                     : site.process == "saver" && saver_holds_data_;
    if (site.process != "supervisor" && site.process != "keeper" && !holds_data) {
      throw Finding("the job ended with status " + std::to_string(status));
    }
    await_end_of_all();
    return "ended";
  }

  std::string judge_restart(const Site& site) {
    const bool is_fatal = site.kills("supervisor");
    const std::optional<Record> after = is_fatal ? std::nullopt : job_.observe();
    if (after && *after == saved_ && job_.tell(COMMAND_DRAIN)) return "resumed";
    const std::string said = job_.log().substr(log_size_);
    const bool has_warned = said.find("warning: ") != std::string::npos ||
                            said.find("could not have their old ports") != std::string::npos;
    // A job whose keeper has been killed may live long enough to answer.
    if (after && *after != saved_ && !(site.kills("restarter") && is_ending())) {
      if (has_warned && !site.process.empty()) return "resumed with a warning";
      expect_equal(saved_, *after, "the restart changed the job");
    }
    const int status = job_.supervisor().wait();
    if (status == kWrongData && has_warned && !site.process.empty())
      return "resumed with a warning";
    if (status == 0 || status == kWrongData || site.process.empty() ||
        (status == EXIT_LOST_PROCESS && !site.kills("restarter"))) {
      throw Finding("the resumed job ended with status " + std::to_string(status));
    }
    return "failed";
  }

  bool is_ending() {
    const time_t start = time(nullptr);
    wait_until([&] { return job_.supervisor().has_ended() || time(nullptr) > start + 5; }, "");
    return job_.supervisor().has_ended();
  }

  // No part of the job may run on alone.
  static void await_end_of_all() {
    wait_until(
        [] {
          long reaped = 0;
          while ((reaped = waitpid(-1, nullptr, WNOHANG | __WALL)) > 0) {
          }
          return reaped < 0;
        },
        "the rest of the job to end");
  }

  // A checkpoint that was cut short may or may not have committed.
  void check_image(bool may_be_new, bool must_be_new) {
    job_.restart();
    Record resumed = job_.observe_running();
    if (must_be_new || (may_be_new && resumed == current_)) saved_ = current_;
    expect_equal(saved_, resumed, "the job is not intact after the next restart");
  }

  const Options& options_;
  Job job_;
  std::mt19937_64 chance_;
  Tally& tally_;
  std::map<Operation, Profile> profiles_;
  Record saved_;    // What the image holds.
  Record current_;  // The job just before the fault.
  size_t log_size_ = 0;
  bool saver_holds_data_ =
      getenv("CKPT_FORCE") != nullptr && strstr(getenv("CKPT_FORCE"), "no-queue-guard") != nullptr;
  std::string last_fault_;
};

}  // namespace

unsigned run_injections(const Options& options) {
  constexpr unsigned kMostTries = 4 * kRoundsPerJob;
  Tally tally;
  unsigned done = 0;
  unsigned wrong = 0;
  for (uint64_t seed = options.seed; done < options.rounds; seed++) {
    Series series(options, seed, tally);
    const unsigned first = done;
    try {
      series.begin();
      for (unsigned tries = 0;
           tries < kMostTries && done < std::min(first + kRoundsPerJob, options.rounds); tries++) {
        if (series.round()) done++;
      }
    } catch (const Finding& finding) {
      report("seed " + std::to_string(seed) + ", " + series.last_fault(), finding, series.job());
      wrong++;
      done++;
    }
    if (done == first && tally.empty())
      throw std::runtime_error("no step is like " + options.target);
  }
  for (const auto& [outcome, count] : tally) std::printf("%6u %s\n", count, outcome.c_str());
  std::printf("%u faults, %u wrong\n", done, wrong);
  return wrong;
}

}  // namespace checks
