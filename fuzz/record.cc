// Takes the input as the record of the real image that FUZZ_IMAGE names, and shows the result as
// `ckpt inspect`, `diff` and `core` would.
#include <cstdlib>

#include "ckpt/state/descriptors.h"
#include "cli/analysis/comparison.h"
#include "cli/core_file/core_file.h"
#include "cli/report/json.h"
#include "cli/report/overview.h"
#include "fuzz/expect.h"

namespace cr {
namespace {

SavedJob open_real_job() {
  const char* path = std::getenv("FUZZ_IMAGE");  // NOLINT(concurrency-mt-unsafe): one thread.
  Result<SavedJob> job = SavedJob::open(path != nullptr ? path : "$FUZZ_IMAGE");
  if (!job.ok()) exit_with(job.error());
  return std::move(*job);
}

void show(const SavedJob& job, bool with_backtraces) {
  const Result<Overview> overview = make_overview(job, with_backtraces);
  if (!passed(overview)) return;
  for (const bool all : {false, true}) expect_printable(overview_text(*overview, all));
  const Result<String> json = overview_json(*overview, true);
  if (passed(json)) expect_printable(*json);
}

void fuzz(ByteView input) {
  static const SavedJob real = open_real_job();
  static SavedJob mutant = open_real_job();
  Result<Snapshot> snapshot = decode_snapshot(input, mutant.image);
  if (!passed(snapshot)) return;
  const Bytes again = encode(*snapshot);
  const Result<Snapshot> second = decode_snapshot(again, mutant.image);
  expect(second.ok() && encode(*second) == again, "a sound record survives a round trip");

  for (const KindState& state : snapshot->kinds) {
    Json json;
    passed(describe_kind(state, json));
  }

  // Reports are slow, and stacks and symbols slower still, so each gets a share of the inputs.
  const size_t lot = std::hash<Text>()(text_of(input));
  if (lot % 8 != 0) return;
  const bool thorough = lot % 64 == 0;
  mutant.snapshot = std::move(*snapshot);
  show(mutant, thorough);
  if (!thorough) return;
  passed(compare(real, mutant));
  SavedMemory memory(mutant, mutant.snapshot.processes[0]);
  passed(make_core_notes(memory));
}

}  // namespace
}  // namespace cr

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  cr::fuzz({data, size});
  return 0;
}
