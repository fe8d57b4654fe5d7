// Holds more descriptors than `ulimit -n` allows. The limit applies to each descriptor table, so
// the store passes descriptors to threads that have tables of their own, and fetches them back on
// demand. The saver and the keeper need this, because each holds the open files of a whole job.
#pragma once

#include <climits>

#include "ckpt/sys/channel.h"
#include "ckpt/sys/raw_thread.h"

namespace cr {

// How many descriptors the caller can afford to open or receive in one step, such as one message,
// under its `ulimit -n`.
size_t descriptor_batch_size();

// The descriptors below this number may stay in the caller's table. The rest of the table is kept
// free for work in progress.
int lasting_descriptor_limit();

class DescriptorStore {
 public:
  // Values of `first_stored` for a store that takes no descriptor, and for one that takes all.
  static constexpr int kStoreNone = INT_MAX;
  static constexpr int kStoreAll = 0;

  // Descriptors with a number below `first_stored` stay where they are.
  explicit DescriptorStore(int first_stored = lasting_descriptor_limit())
      : first_stored_(first_stored) {}
  DescriptorStore(const DescriptorStore&) = delete;
  DescriptorStore& operator=(const DescriptorStore&) = delete;
  ~DescriptorStore();

  Result<StoredFd> add(Fd fd);

  // Whether the store has threads. A fork of the caller then lacks the stored descriptors.
  bool is_in_use() const { return !threads_.empty(); }
  // Fails if the store has ever been unable to fetch a descriptor. The FdRef that asked for the
  // descriptor was then converted to a number that is not open.
  Status status() const { return status_; }

 private:
  friend class FdRef;
  friend class StoredFd;

  // A thread whose descriptor table holds stored descriptors.
  struct StorageThread {
    Channel channel;
    int own_end = -1;  // The other end of `channel`, in the thread's table.
    uint64_t count = 0;
    TaskThread thread;
  };
  // Where a stored descriptor is: its thread, and its number in that thread's table.
  struct Place {
    StorageThread* storage;
    int number;
  };
  // A copy of a stored descriptor in the caller's table. `place` is an index into `places_`.
  struct Fetched {
    int place = -1;
    Fd copy;
  };

  Status add_thread();
  Result<Fd> receive_copy(Place place) const;
  int fetch(int place);
  void close(int place);

  int first_stored_;
  Vector<StorageThread*> threads_;
  Vector<Place> places_;
  Fetched fetched_[4];  // The most recently used is first.
  Status status_;
};

}  // namespace cr
