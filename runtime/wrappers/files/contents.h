// Turns the arguments of the calls that write to a file into a Write, which the journal can record.
#pragma once

#include <aio.h>
#include <sys/uio.h>

#include "runtime/files/writes.h"

namespace cr {

// The largest number of bytes that a call with these buffers can write.
inline uint64_t total_size(const iovec* pieces, int count) {
  uint64_t size = 0;
  for (int i = 0; pieces != nullptr && i < std::min(count, IOV_MAX); i++) size += pieces[i].iov_len;
  return size;
}

// For a call that takes the address of an offset, or null for the descriptor's position.
inline Write write_to(int fd, const off64_t* offset, uint64_t size) {
  if (offset == nullptr) return {fd, Placement::kAtPosition, 0, size};
  return {fd, Placement::kAtOffset, static_cast<uint64_t>(*offset), size};
}

// For pwritev2(), whose offset is -1 for the descriptor's position.
inline Write write_with_flags(int fd, off64_t offset, uint64_t size, int flags) {
  constexpr int kNoAppend = 0x20;  // RWF_NOAPPEND, since Linux 6.9.
  Write write = write_to(fd, offset == -1 ? nullptr : &offset, size);
  if ((flags & RWF_APPEND) != 0) write.placement = Placement::kAtEnd;
  if ((flags & kNoAppend) != 0)
    write = {fd, Placement::kInPlace, write.offset, offset == -1 ? kToAnyEnd : size};
  return write;
}

// For fallocate(). Only some modes change bytes, and two of them shift the whole rest of the file.
inline Write allocation(int fd, int mode, off64_t offset, off64_t size) {
  Write write{fd, Placement::kInPlace, static_cast<uint64_t>(offset), 0};
  if ((mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)) != 0) write.size = size;
  if ((mode & (FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE)) != 0) write.size = kToAnyEnd;
  return write;
}

// Records an asynchronous write when it is queued, because glibc's own threads make it later
// without passing through the wrappers.
template <class Request>
void record_queued_write(const Request& request) {
  record_write({request.aio_fildes, Placement::kLater, static_cast<uint64_t>(request.aio_offset),
                request.aio_nbytes},
               [] { return 0; });
}

template <class Request>
void record_queued_writes(Request* const requests[], int count) {
  for (const Request* request : std::span(requests, std::max(count, 0))) {
    if (request != nullptr && request->aio_lio_opcode == LIO_WRITE) record_queued_write(*request);
  }
}

inline Write truncation(int fd, off64_t size) {
  return {fd, Placement::kInPlace, static_cast<uint64_t>(size), kToAnyEnd};
}

}  // namespace cr
