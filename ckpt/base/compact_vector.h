// CompactVector is a Vector that takes only one pointer while it is empty. It is meant for a list
// that is nearly always empty, in a record such as Mapping, of which a job can have tens of
// thousands.
#pragma once

#include <algorithm>
#include <new>
#include <utility>

#include "ckpt/base/containers.h"

namespace cr {

template <class T>
class CompactVector {
 public:
  using value_type = T;

  CompactVector() = default;
  CompactVector(Vector<T> items) {
    if (!items.empty()) make_items() = std::move(items);
  }
  CompactVector(std::initializer_list<T> items) : CompactVector(Vector<T>(items)) {}
  CompactVector(const CompactVector& other)
      : CompactVector(Vector<T>(other.begin(), other.end())) {}
  CompactVector(CompactVector&& other) noexcept : items_(std::exchange(other.items_, nullptr)) {}
  CompactVector& operator=(CompactVector other) noexcept {
    std::swap(items_, other.items_);
    return *this;
  }
  ~CompactVector() {
    if (items_ == nullptr) return;
    items_->~Vector<T>();
    deallocate(items_, sizeof(Vector<T>));
  }

  const T* data() const { return items_ != nullptr ? items_->data() : nullptr; }
  size_t size() const { return items_ != nullptr ? items_->size() : 0; }
  size_t capacity() const { return items_ != nullptr ? items_->capacity() : 0; }
  bool empty() const { return size() == 0; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size(); }
  bool operator==(const CompactVector& other) const { return std::ranges::equal(*this, other); }

  void reserve(size_t count) { make_items().reserve(count); }
  T& emplace_back() { return make_items().emplace_back(); }
  void push_back(const T& item) { make_items().push_back(item); }
  void clear() { *this = {}; }

 private:
  Vector<T>& make_items() {
    if (items_ == nullptr) items_ = new (allocate(sizeof(Vector<T>))) Vector<T>();
    return *items_;
  }

  Vector<T>* items_ = nullptr;
};

}  // namespace cr
