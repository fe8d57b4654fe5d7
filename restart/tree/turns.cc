#include "restart/tree/turns.h"

#include <sys/resource.h>

#include <algorithm>

#include "ckpt/image/io/workers.h"
#include "ckpt/state/descriptors.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

Status send_files(std::span<const OpenFileId> ids, std::span<const StoredFd> files,
                  const Channel& channel) {
  Vector<Fd> fetched;
  Vector<int> numbers;
  for (const OpenFileId id : ids) {
    const FdRef file = files[id - 1].get();
    if (file.is_stored()) {
      CR_ASSIGN(fetched.emplace_back(), checked_fd(sys(SYS_fcntl, file, F_DUPFD_CLOEXEC, 0),
                                                   "cannot open the job's files (see ulimit -Hn)"));
    }
    numbers.push_back(file.is_stored() ? fetched.back().get() : static_cast<int>(file));
  }
  return channel.send(0, {}, numbers);
}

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

Status hand_out_open_files(const RestoreContext& restore_context, RestoreBarrier& barrier,
                           const Channel& channel) {
  const Snapshot& snapshot = restore_context.snapshot;
  const bool all_fit =
      snapshot.open_files.size() + kDescriptorsOfRestart <= soft_limit(RLIMIT_NOFILE) &&
      !forced("store-descriptors");
  DescriptorStore store(all_fit ? DescriptorStore::kStoreNone : DescriptorStore::kStoreAll);
  CR_ASSIGN(const Vector<StoredFd> files, restore_open_files(restore_context, store));
  const size_t batch_size = std::min(descriptor_batch_size(), Channel::kMaxDescriptors);
  for (size_t i = 0; i < snapshot.processes.size(); i++) {
    if (snapshot.processes[i].zombie) continue;
    const Vector<OpenFileId> ids = open_files_of(snapshot.processes[i]);
    for (size_t sent = 0; sent < ids.size(); sent += batch_size) {
      Status batch = send_files(
          std::span(ids).subspan(sent, std::min(batch_size, ids.size() - sent)), files, channel);
      CR_TRY(store.status());
      CR_TRY(std::move(batch));
      barrier.give_turn(i);
      CR_TRY(barrier.await_turn_as_keeper());
    }
  }
  return {};
}

Result<Vector<std::pair<OpenFileId, int>>> take_open_files(const Process& process, size_t index,
                                                           RestoreBarrier& barrier,
                                                           const Channel& channel) {
  const Vector<OpenFileId> ids = open_files_of(process);
  Vector<std::pair<OpenFileId, int>> files;
  while (files.size() < ids.size()) {
    barrier.await_turn(index);
    CR_ASSIGN(Message message, channel.receive());
    for (Fd& file : message.descriptors) files.emplace_back(ids[files.size()], file.release());
    barrier.give_turn(kKeeper);
  }
  return files;
}

}  // namespace cr
