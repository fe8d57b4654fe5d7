#include "ckpt/journal/records.h"

#include <cstring>

namespace cr::journal {
namespace {

template <class Record>
size_t size_if(const RecordHead& head, size_t size = sizeof(Record)) {
  return head.type == Record::kType && head.facts_size == sizeof(typename Record::Facts) ? size : 0;
}

// The size of the record up to its ticket or its text, or 0 if it is of no known type.
size_t fixed_size(const RecordHead& head) {
  const size_t file_size =
      head.text_size == 0 ? offsetof(FileRecord, kept_blocks) : sizeof(FileRecord);
  return size_if<FileRecord>(head, file_size) + size_if<NameRecord>(head) +
         size_if<RenameRecord>(head) + size_if<BlocksRecord>(head) + size_if<NoteRecord>(head);
}

bool has_known_layout(const RecordHead& head) {
  const size_t size = fixed_size(head);
  return head.text_size <= 2 * PATH_MAX && size != 0 &&
         (head.text_start == size || head.text_start == size + sizeof(Ticket));
}

}  // namespace

Ticket ticket_of(const RecordHead& head) {
  Ticket ticket = 0;
  if (head.text_start > fixed_size(head))
    std::memcpy(&ticket, head.text().data() - sizeof ticket, sizeof ticket);
  return ticket;
}

bool for_each_record(ByteView log, FunctionRef<void(const RecordHead&, Offset)> visit) {
  bool is_damaged = false;
  for (Offset offset = kFirstRecord; offset + sizeof(RecordHead) <= log.size();) {
    const auto& head = *reinterpret_cast<const RecordHead*>(&log[offset]);
    const bool is_framed = has_known_layout(head) && offset + head.size() <= log.size() &&
                           log[offset + head.text_start + head.text_size] == 0;
    if (is_framed && head.checksum == checksum_of(head, offset)) {
      visit(head, offset);
    } else if (head.checksum != 0) {
      is_damaged = true;
      offset += kAlignment;
      continue;
    }
    offset += is_framed ? head.size() : kAlignment;
  }
  return is_damaged;
}

}  // namespace cr::journal
