// Synchronises the keeper and the job's processes during a restart that keeps the old process ids,
// and passes a failure in any process on to the keeper.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/state/kind/restore_context.h"
#include "ckpt/sys/futex.h"
#include "ckpt/sys/pages.h"
#include "restart/tree/fork_plan.h"

namespace cr {

class RestoreBarrier {
 public:
  // The stages of the restart, in order. A stage is complete when every process that takes part in
  // it has called arrive().
  enum class Stage : uint8_t {
    kTreeForked,        // The keeper has seen every process forked.
    kGroupsFounded,     // Every process group exists.
    kMembersInGroups,   // Processes that created no group have joined their groups.
    kCreatorsInGroups,  // The others have too; some had left the group they created.
    kCount,
  };

  // Call this in the keeper before it forks the job's processes.
  static Result<RestoreBarrier> create(const Snapshot& snapshot, std::span<const PlannedFork> plan);

  // Tells the keeper's waits that the process with this index in the plan must now be alive.
  void note_forked(size_t index) { is_forked_[index] = true; }

  // A restorer that waits here ends if the keeper has died.
  void arrive(Stage stage);
  void await(Stage stage) const;
  // Like await(), but returns an error if a process has called fail() or has died.
  Status await_as_keeper(Stage stage) const;
  // For the keeper. await_loaders() waits until the loader of every process has put the memory in
  // place, and release_loaders() then lets the job run.
  Status await_loaders() const;
  void release_loaders() const;
  // Reports the error to the keeper and ends the calling process.
  [[noreturn]] void fail(const Error& error);

  // Each restorer, named by its index in the fork plan, has a semaphore, and so does kKeeper.
  // give_turn() raises that semaphore, and await_turn() waits for it and lowers it. A process
  // reports that its turn is over by giving a turn back to the process that it got its own from.
  void give_turn(size_t index);
  void await_turn(size_t index) const;
  Status await_turn_as_keeper() const;  // Fails if a process has called fail() or has died.

  // Orders actions that different processes must take one after another. Steps are numbered from 0,
  // and await_step(n) returns when finish_step() has been called n times.
  void await_step(uint32_t step) const;
  void finish_step();

  // The keeper's decision to restore one process after another.
  void note_memory_is_short();
  bool is_memory_short() const;

  // Starts at the number of living processes plus one. Each loader subtracts one, and
  // release_loaders() sets it to zero.
  FutexWord& processes_loading() const;

 private:
  struct SharedState;

  RestoreBarrier(const Snapshot& snapshot, std::span<const PlannedFork> plan, Pages shared)
      : snapshot_(&snapshot), plan_(plan), shared_(std::move(shared)), is_forked_(plan.size()) {}
  void wait_as_restorer(const FutexWord& word, uint32_t value) const;
  FutexWord& turns_of(size_t index) const;
  SharedState& shared_state() const;
  Status check_all_alive() const;
  Status await_as_keeper(const FutexWord& word, FunctionRef<bool(uint32_t)> is_done) const;

  const Snapshot* snapshot_;
  std::span<const PlannedFork> plan_;
  Pages shared_;
  Vector<bool> is_forked_;
  int keeper_ = own_pid();
};

}  // namespace cr
