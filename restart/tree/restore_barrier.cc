#include "restart/tree/restore_barrier.h"

#include <algorithm>
#include <new>

#include "ckpt/proc/stat.h"

namespace cr {
namespace {

constexpr int64_t kLivenessCheckInterval = 200 * kMillisecond;
constexpr int64_t kKeeperCheckInterval = 2 * kSecond;

}  // namespace

// Lives in memory that the keeper and all processes share. The restorers' semaphores follow it.
struct RestoreBarrier::SharedState {
  FutexWord processes_loading;
  // For each stage, how many processes have yet to arrive.
  FutexWord missing[static_cast<size_t>(Stage::kCount)];
  FutexWord steps_done;
  FutexWord keepers_turns;
  std::atomic<bool> is_memory_short;
  // Set by the first process to call fail(), which alone writes `message`.
  std::atomic<bool> failing;
  std::atomic<int> exit_status;  // Set only after `message` is complete.
  char message[2048];

  FutexWord& missing_from(Stage stage) { return missing[static_cast<size_t>(stage)]; }
};

Result<RestoreBarrier> RestoreBarrier::create(const Snapshot& snapshot,
                                              std::span<const PlannedFork> plan) {
  CR_ASSIGN(Pages shared,
            Pages::map(sizeof(SharedState) + plan.size() * sizeof(FutexWord), MAP_SHARED));
  SharedState& shared_state = *new (shared.data()) SharedState{};
  const auto all = static_cast<uint32_t>(snapshot.processes.size());
  const auto living =
      static_cast<uint32_t>(std::count_if(snapshot.processes.begin(), snapshot.processes.end(),
                                          [](const Process& p) { return !p.zombie; }));
  for (Stage stage : {Stage::kGroupsFounded, Stage::kMembersInGroups, Stage::kCreatorsInGroups})
    shared_state.missing_from(stage) = all;
  shared_state.missing_from(Stage::kTreeForked) = 1;
  shared_state.processes_loading = living + 1;
  return RestoreBarrier(snapshot, plan, std::move(shared));
}

RestoreBarrier::SharedState& RestoreBarrier::shared_state() const {
  return *reinterpret_cast<SharedState*>(shared_.data());
}

void RestoreBarrier::arrive(Stage stage) {
  FutexWord& missing = shared_state().missing_from(stage);
  if (--missing == 0) futex_wake_all(missing);
}

void RestoreBarrier::await(Stage stage) const {
  const FutexWord& missing = shared_state().missing_from(stage);
  for (uint32_t count = 0; (count = missing) != 0;) wait_as_restorer(missing, count);
}

// After a failure the keeper kills the restorers, and the supervisor does if the keeper is killed.
// This is for when both are killed.
void RestoreBarrier::wait_as_restorer(const FutexWord& word, uint32_t value) const {
  futex_wait(word, value, kKeeperCheckInterval);
  if (word == value && sys(SYS_kill, keeper_, 0) < 0) exit_process(kExitFailed);
}

// Fails if a process of the plan has died unexpectedly. Once the whole tree exists, founders,
// orphan helpers and zombies are meant to end.
Status RestoreBarrier::check_all_alive() const {
  const bool all_forked = shared_state().missing_from(Stage::kTreeForked) == 0;
  for (size_t i = 0; i < plan_.size(); i++) {
    const Process* process = i < snapshot_->processes.size() ? &snapshot_->processes[i] : nullptr;
    if (!is_forked_[i] || (all_forked && (process == nullptr || process->zombie))) continue;
    const Result<ProcessStat> stat = read_stat(plan_[i].id);
    if (stat.ok() && !stat->has_ended()) continue;
    return failure("process ", plan_[i].id, " (",
                   quote(process != nullptr ? Text(process->name) : "ckpt"),
                   ") was killed while it was being restored; the host may be out of memory");
  }
  return {};
}

Status RestoreBarrier::await_as_keeper(Stage stage) const {
  return await_as_keeper(shared_state().missing_from(stage),
                         [](uint32_t missing) { return missing == 0; });
}

Status RestoreBarrier::await_loaders() const {
  return await_as_keeper(processes_loading(), [](uint32_t count) { return count == 1; });
}

void RestoreBarrier::release_loaders() const {
  processes_loading() = 0;
  futex_wake_all(processes_loading());
}

FutexWord& RestoreBarrier::turns_of(size_t index) const {
  if (index == kKeeper) return shared_state().keepers_turns;
  return reinterpret_cast<FutexWord*>(shared_.data() + sizeof(SharedState))[index];
}

void RestoreBarrier::give_turn(size_t index) {
  turns_of(index)++;
  futex_wake_all(turns_of(index));
}

void RestoreBarrier::await_turn(size_t index) const {
  while (turns_of(index) == 0) wait_as_restorer(turns_of(index), 0);
  turns_of(index)--;
}

Status RestoreBarrier::await_turn_as_keeper() const {
  CR_TRY(await_as_keeper(turns_of(kKeeper), [](uint32_t turns) { return turns != 0; }));
  turns_of(kKeeper)--;
  return {};
}

void RestoreBarrier::await_step(uint32_t step) const {
  const FutexWord& done = shared_state().steps_done;
  for (uint32_t count = 0; (count = done) < step;) wait_as_restorer(done, count);
}

void RestoreBarrier::finish_step() {
  shared_state().steps_done++;
  futex_wake_all(shared_state().steps_done);
}

// Looking for dead processes takes long in a large tree, so it is done only while nothing moves.
Status RestoreBarrier::await_as_keeper(const FutexWord& word,
                                       FunctionRef<bool(uint32_t)> is_done) const {
  for (uint32_t value = 0, before = UINT32_MAX; !is_done(value = word); before = value) {
    const Status alive = value == before ? check_all_alive() : Status();
    if (const int status = shared_state().exit_status; status != 0) {
      return Error{.message = shared_state().message, .exit_status = status};
    }
    CR_TRY(alive);
    futex_wait(word, value, kLivenessCheckInterval);
  }
  return {};
}

void RestoreBarrier::fail(const Error& error) {
  if (!shared_state().failing.exchange(true)) {
    error.message.copy(shared_state().message, sizeof shared_state().message - 1);
    shared_state().exit_status = error.exit_status;
    for (const FutexWord& missing : shared_state().missing) futex_wake_all(missing);
    futex_wake_all(shared_state().keepers_turns);
  }
  exit_process(error.exit_status);
}

void RestoreBarrier::note_memory_is_short() { shared_state().is_memory_short = true; }
bool RestoreBarrier::is_memory_short() const { return shared_state().is_memory_short; }

FutexWord& RestoreBarrier::processes_loading() const { return shared_state().processes_loading; }

}  // namespace cr
