// Finds the finished records in the bytes of a log. Nothing here needs an allocator.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/journal/format.h"

namespace cr::journal {

// Visits the finished records in order, and skips any record that a killed process left unfinished.
// Returns true if the log also holds invalid bytes, from damage or from a page that a crashing host
// did not write.
bool for_each_record(ByteView log, FunctionRef<void(const RecordHead&, Offset)> visit);

// Null if the record has another type.
template <class Record>
const Record* record_as(const RecordHead& head) {
  return head.type == Record::kType ? reinterpret_cast<const Record*>(&head) : nullptr;
}

// 0 if the record has none.
Ticket ticket_of(const RecordHead& head);

}  // namespace cr::journal
