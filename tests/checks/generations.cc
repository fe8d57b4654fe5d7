#include <cstdio>

#include "../jobs/generated/contract.h"
#include "rounds.h"

namespace checks {
namespace {

constexpr unsigned kGenerations = 5;

void take_through_generations(Job& job, uint64_t seed) {
  job.start();
  Record record;
  for (unsigned generation = 1; generation <= kGenerations; generation++) {
    const std::string name = "generation " + std::to_string(generation);
    // Some generations pass without a change, as in a job that is evicted as soon as it resumes.
    if (generation == 1 || (seed >> generation) % 2 == 0) {
      if (!job.tell(COMMAND_CHANGE)) throw Finding("the job failed in " + name);
      record = job.observe_running();
    }
    // The eviction that follows a save adds to its image.
    if (seed % (kGenerations + 2) == generation) {
      job.save(false);
      expect_equal(record, job.observe_running(), "a save changed the job in " + name);
      if (!job.tell(COMMAND_CHANGE)) throw Finding("the job failed after a save in " + name);
      record = job.observe_running();
    }
    job.save(true);
    job.restart();
    expect_equal(record, job.observe_running(), "the restart changed the job in " + name);
  }
  if (!job.tell(COMMAND_DRAIN)) throw Finding("the job's queues lost data");
}

}  // namespace

unsigned run_generations(const Options& options) {
  unsigned wrong = 0;
  for (uint64_t seed = options.seed; seed < options.seed + options.rounds; seed++) {
    Job job(options, seed, false);
    try {
      take_through_generations(job, seed);
    } catch (const Finding& finding) {
      report("seed " + std::to_string(seed), finding, job);
      wrong++;
    }
  }
  std::printf("%u jobs of %u generations, %u wrong\n", options.rounds, kGenerations, wrong);
  return wrong;
}

}  // namespace checks
