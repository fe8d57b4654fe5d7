// Handles for descriptors that may be held by a DescriptorStore, outside the caller's own table.
#pragma once

#include "ckpt/sys/file.h"

namespace cr {

class DescriptorStore;

// Refers to a descriptor without owning it. Converting it to an int fetches a stored descriptor
// into the caller's table, where it stays only until a few others have been fetched. So keep the
// FdRef, and use the int at once.
class FdRef {
 public:
  FdRef(int fd = -1) : number_(fd) {}

  operator int() const;
  bool valid() const { return number_ >= 0; }
  bool is_stored() const { return store_ != nullptr; }
  // Whether both are copies of one handle. This fetches nothing.
  bool is(FdRef other) const { return store_ == other.store_ && number_ == other.number_; }

 private:
  friend class DescriptorStore;
  friend class StoredFd;

  DescriptorStore* store_ = nullptr;
  int number_;  // The descriptor, or its place in the store.
};

// Owns a descriptor, in the caller's table or in a store. The store must outlive it.
class StoredFd {
 public:
  StoredFd() = default;
  StoredFd(Fd fd) : ref_(fd.release()) {}
  StoredFd(StoredFd&& other) noexcept : ref_(other.release()) {}
  StoredFd& operator=(StoredFd&& other) noexcept {
    std::swap(ref_, other.ref_);
    return *this;
  }
  ~StoredFd();

  FdRef get() const { return ref_; }
  bool valid() const { return ref_.valid(); }
  FdRef release() { return std::exchange(ref_, {}); }

 private:
  friend class DescriptorStore;

  FdRef ref_;
};

}  // namespace cr
