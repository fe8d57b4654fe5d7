#include "ckpt/sys/descriptor_store.h"

#include <sys/resource.h>

#include <algorithm>
#include <climits>
#include <new>

#include "ckpt/sys/forced.h"

namespace cr {
namespace {

uint64_t descriptor_limit() { return std::min<uint64_t>(soft_limit(RLIMIT_NOFILE), INT_MAX); }

Result<Fd> receive_one(const Channel& channel) {
  CR_ASSIGN(Message message, channel.receive());
  if (message.descriptors.size() != 1) return failure("a descriptor was lost on its way");
  return std::move(message.descriptors[0]);
}

// Calls `use` with a channel on `fd`, and leaves `fd` open.
void use_as_channel(int fd, FunctionRef<void(const Channel&)> use) {
  Channel channel{Fd(fd)};
  use(channel);
  channel.release();
}

}  // namespace

size_t descriptor_batch_size() { return std::clamp<uint64_t>(descriptor_limit() / 16, 2, 64); }

int lasting_descriptor_limit() {
  // Leave room for a whole message from a member. An older runtime sends Channel::kMaxDescriptors
  // descriptors at once.
  constexpr uint64_t kKeptFree = 384;
  const uint64_t limit = descriptor_limit();
  if (forced("store-descriptors")) return 0;
  return static_cast<int>(limit - std::min(kKeptFree, limit * 3 / 4));
}

FdRef::operator int() const { return is_stored() ? store_->fetch(number_) : number_; }

StoredFd::~StoredFd() {
  if (ref_.is_stored()) {
    ref_.store_->close(ref_.number_);
  } else if (ref_.valid()) {
    sys(SYS_close, ref_.number_);
  }
}

DescriptorStore::~DescriptorStore() {
  for (StorageThread* storage : threads_) {
    // Close the descriptors now. The kernel closes an exiting thread's table only after the thread
    // has been seen to exit.
    storage->thread.run([] { close_all_except({}); });
    storage->~StorageThread();
    deallocate(storage, sizeof(StorageThread));
  }
}

Status DescriptorStore::add_thread() {
  CR_ASSIGN(auto ends, Channel::pair());
  auto* storage =
      new (allocate(sizeof(StorageThread))) StorageThread{std::move(ends.first), ends.second.fd()};
  if (Status started = storage->thread.start(DescriptorTable::kCopied); !started.ok()) {
    storage->~StorageThread();
    deallocate(storage, sizeof(StorageThread));
    return started;
  }
  storage->thread.run([&] { close_all_except({&storage->own_end, 1}); });
  threads_.push_back(storage);
  return {};
}

Result<StoredFd> DescriptorStore::add(Fd fd) {
  if (fd.get() < first_stored_) return StoredFd(std::move(fd));
  if (threads_.empty() || threads_.back()->count + 2 >= descriptor_limit()) CR_TRY(add_thread());
  StorageThread& storage = *threads_.back();
  const int sent = fd.get();
  CR_TRY(storage.channel.send(0, {}, {&sent, 1}));
  Result<Fd> held = Fd();
  storage.thread.run([&] {
    use_as_channel(storage.own_end, [&](const Channel& caller) { held = receive_one(caller); });
  });
  if (!held.ok()) return held.error();
  storage.count++;
  StoredFd stored;
  stored.ref_.store_ = this;
  stored.ref_.number_ = static_cast<int>(places_.size());
  places_.push_back({&storage, held->release()});
  return stored;
}

Result<Fd> DescriptorStore::receive_copy(Place place) const {
  Status sent;
  place.storage->thread.run([&] {
    use_as_channel(place.storage->own_end, [&](const Channel& caller) {
      sent = caller.send(0, {}, {&place.number, 1});
    });
  });
  CR_TRY(sent);
  return receive_one(place.storage->channel);
}

int DescriptorStore::fetch(int place) {
  Fetched* const last = std::end(fetched_) - 1;
  Fetched* const found = std::ranges::find(fetched_, last, place, &Fetched::place);
  if (found->place != place) {
    *found = {};
    Result<Fd> copy = receive_copy(places_[place]);
    if (!copy.ok()) {
      status_ = copy.error();
      return INT_MAX;
    }
    *found = {place, std::move(*copy)};
  }
  std::rotate(fetched_, found, found + 1);
  return fetched_[0].copy.get();
}

void DescriptorStore::close(int place) {
  for (Fetched& fetched : fetched_) {
    if (fetched.place == place) fetched = {};
  }
  places_[place].storage->thread.run([&] { sys(SYS_close, places_[place].number); });
}

}  // namespace cr
