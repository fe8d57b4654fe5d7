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

  // False if the image does not hold all of it.
  bool read(uint64_t address, std::span<uint8_t> into);
  // Empty in that case.
  Bytes read_bytes(uint64_t address, uint64_t size);

  template <class T>
  std::optional<T> read(uint64_t address) {
    T value;
    if (!read(address, {reinterpret_cast<uint8_t*>(&value), sizeof value})) return std::nullopt;
    return value;
  }

  // Fails if a read has met damage, as opposed to an address that leads nowhere.
  const Status& read_status() const { return read_status_; }

  const SavedJob& job;
  const Process& process;

 private:
  ByteView block_from(uint64_t address);

  std::map<uint64_t, Bytes> blocks_;  // By address.
  Status read_status_;
};

}  // namespace cr
