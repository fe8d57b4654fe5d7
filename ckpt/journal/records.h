// Finds the finished records in the bytes of a log. Nothing here needs an allocator.
#pragma once

#include "ckpt/journal/format.h"
#include "ckpt/sys/function_ref.h"

namespace cr::journal {

// Visits the records in order, and passes over those whose writer was killed. Returns whether the
// log also holds bytes that are neither: damage, or a page that a dying node did not write.
bool for_each_record(ByteView log, FunctionRef<void(const RecordHead&, Offset)> visit);

// Null if the record has another type.
template <class Record>
const Record* record_as(const RecordHead& head) {
  return head.type == Record::kType ? reinterpret_cast<const Record*>(&head) : nullptr;
}

}  // namespace cr::journal
