// Reads the memory of a saved process by address.
#pragma once

#include <map>

#include "cli/analysis/saved_job.h"

namespace cr {

class SavedMemory {
 public:
  SavedMemory(const SavedJob& saved_job, const Process& saved_process)
      : job(saved_job), process(saved_process) {}

  const Mapping* mapping_at(uint64_t address) const;

  // Returns false if the image does not hold all of the bytes.
  bool read(uint64_t address, std::span<uint8_t> into);
  // Returns no bytes if the image does not hold all of them, or if `size` is more than 64 MiB.
  Bytes read_bytes(uint64_t address, uint64_t size);

  template <class T>
  std::optional<T> read(uint64_t address) {
    T value;
    if (!read(address, {reinterpret_cast<uint8_t*>(&value), sizeof value})) return std::nullopt;
    return value;
  }

  // An error if any read has met damage in the image. Reading an unmapped address is not an error.
  const Status& read_status() const { return read_status_; }

  const SavedJob& job;
  const Process& process;

 private:
  // Returns the bytes from `address` to the end of its cached block, or none if the image lacks
  // them.
  ByteView block_from(uint64_t address);

  std::map<uint64_t, Bytes> blocks_;  // By address.
  Status read_status_;
};

}  // namespace cr
