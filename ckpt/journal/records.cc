#include "ckpt/journal/records.h"

namespace cr::journal {
namespace {

template <class Record>
bool has_layout(const RecordHead& head, size_t size = sizeof(Record)) {
  return head.type == Record::kType && head.facts_size == sizeof(typename Record::Facts) &&
         head.text_start == size;
}

bool has_known_layout(const RecordHead& head) {
  const size_t file_size =
      head.text_size == 0 ? offsetof(FileRecord, kept_blocks) : sizeof(FileRecord);
  return head.text_size <= 2 * PATH_MAX &&
         (has_layout<FileRecord>(head, file_size) || has_layout<NameRecord>(head) ||
          has_layout<RenameRecord>(head) || has_layout<BlocksRecord>(head) ||
          has_layout<NoteRecord>(head));
}

}  // namespace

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
