// The processes of a restart with kept ids, and how they wait for each other and for the keeper.
#pragma once

#include "ckpt/state/restoration.h"
#include "ckpt/sys/futex.h"
#include "ckpt/sys/pages.h"

namespace cr {

class Crew {
 public:
  // Each is over when everyone who has a part in it has arrived.
  enum class Stage : uint8_t {
    kBorn,      // Every process, zombies too, exists.
    kJoined,    // All who founded no group are in theirs.
    kGrouped,   // So are the founders, some of whom had moved on.
    kStaged,    // Every living process has unpacked its memory.
    kOpened,    // The keeper has opened the job's files.
    kDetached,  // Every living process has a descriptor table of its own.
    kReady,     // And has its threads; nothing more can be refused.
    kCount,
  };

  // In the keeper, before it forks the others.
  static Result<Crew> assemble(const Snapshot& snapshot);

  void arrive(Stage stage);
  void await(Stage stage) const;
  // For the keeper: returns another's failure, or notices that it has died.
  Status oversee(Stage stage) const;
  // For the keeper: waits until every loader has done its work, and then lets the job run.
  Status await_loaders() const;
  void release_loaders() const;
  [[noreturn]] void fail(const Error& error);

  // For steps that different processes take one after another. They are numbered from 0.
  void await_step(uint32_t step) const;
  void finish_step();

  std::span<int> open_files() const;
  Mutex& id_lock() const;
  // The loaders count this down, and the keeper takes the last step.
  FutexWord& processes_loading() const;

 private:
  struct Board;

  Crew(const Snapshot& snapshot, Pages shared) : snapshot_(&snapshot), shared_(std::move(shared)) {}
  Board& board() const;
  Status check_all_alive() const;
  Status oversee(const FutexWord& count_down, uint32_t until) const;

  const Snapshot* snapshot_;
  Pages shared_;
};

}  // namespace cr
