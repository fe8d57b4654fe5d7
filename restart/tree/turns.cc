#include "restart/tree/turns.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>

#include "ckpt/image/io/workers.h"
#include "ckpt/state/descriptors.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

// Each process copies the whole shared table, so for a large tree it should hold few files.
constexpr size_t kMaxDescriptorCopies = 1 << 20;

// The files that are in the shared table for the processes whose turn it is.
class FilesInTable {
 public:
  FilesInTable(std::span<const StoredFd> files, std::span<int> numbers)
      : files_(files), numbers_(numbers) {
    std::ranges::fill(numbers_, -1);
  }

  size_t fetched_count() const { return fetched_.size(); }

  Status add(std::span<const OpenFileId> ids) {
    for (const OpenFileId id : ids) {
      const FdRef file = files_[id - 1].get();
      if (numbers_[id - 1] >= 0) continue;
      if (!file.is_stored()) {
        numbers_[id - 1] = file;
        continue;
      }
      CR_ASSIGN(Fd copy, checked_fd(sys(SYS_fcntl, file, F_DUPFD_CLOEXEC, 0),
                                    "cannot open all files of one process (see ulimit -Hn)"));
      numbers_[id - 1] = copy.get();
      fetched_.emplace_back(id, std::move(copy));
    }
    return {};
  }

  void clear() {
    for (const auto& [id, copy] : fetched_) numbers_[id - 1] = -1;
    fetched_.clear();
  }

 private:
  std::span<const StoredFd> files_;
  std::span<int> numbers_;
  Vector<std::pair<OpenFileId, Fd>> fetched_;
};

Status await_turns(const RestoreBarrier& barrier, size_t& running, size_t until) {
  for (; running > until; running--) CR_TRY(barrier.await_turn_as_keeper());
  return {};
}

}  // namespace

size_t usual_turns_at_once() {
  return std::min<size_t>(2 * size_t{storage::allowed_cpu_count()}, descriptor_batch_size());
}

Status give_turns(const Snapshot& snapshot, RestoreBarrier& barrier, size_t at_once,
                  FunctionRef<Status()> meanwhile) {
  size_t running = 0;
  for (size_t i = 0; i < snapshot.processes.size(); i++) {
    if (snapshot.processes[i].zombie) continue;
    CR_TRY(await_turns(barrier, running, at_once - 1));
    barrier.give_turn(i);
    running++;
  }
  CR_TRY(meanwhile());
  return await_turns(barrier, running, 0);
}

Status hand_out_open_files(const RestoreContext& restore_context, RestoreBarrier& barrier) {
  const Snapshot& snapshot = restore_context.snapshot;
  const size_t count = snapshot.open_files.size();
  const bool all_fit = count + kDescriptorsOfRestart <= soft_limit(RLIMIT_NOFILE) &&
                       count * snapshot.processes.size() <= kMaxDescriptorCopies &&
                       !forced("store-descriptors");
  DescriptorStore store(all_fit ? DescriptorStore::kStoreNone : DescriptorStore::kStoreAll);
  CR_ASSIGN(const Vector<StoredFd> files, restore_open_files(restore_context, store));
  const size_t batch_size = descriptor_batch_size();
  FilesInTable table(files, barrier.open_files());
  size_t running = 0;
  for (size_t i = 0; i < snapshot.processes.size(); i++) {
    if (snapshot.processes[i].zombie) continue;
    const Vector<OpenFileId> ids = open_files_of(snapshot.processes[i]);
    if (!all_fit && table.fetched_count() + ids.size() > batch_size) {
      CR_TRY(await_turns(barrier, running, 0));
      table.clear();
    }
    Status added = table.add(ids);
    CR_TRY(store.status());
    CR_TRY(std::move(added));
    barrier.give_turn(i);
    running++;
  }
  return await_turns(barrier, running, 0);
}

Result<Vector<std::pair<OpenFileId, int>>> take_open_files(const Process& process, size_t index,
                                                           RestoreBarrier& barrier) {
  barrier.await_turn(index);
  CR_TRY(check(sys(SYS_unshare, CLONE_FILES), "cannot copy the descriptor table"));
  Vector<std::pair<OpenFileId, int>> files;
  for (const OpenFileId id : open_files_of(process))
    files.emplace_back(id, barrier.open_files()[id - 1]);
  barrier.give_turn(kKeeper);
  return files;
}

}  // namespace cr
