// A shorter way to write a kind whose files do not depend on each other. `Item` is the record of
// one file, and EachFile<Item> is the kind that is passed to make_kind():
//
//   struct Eventfd {
//     OpenFileId file;
//     static bool claims(const LiveFile&);
//     static Result<Eventfd> capture(CaptureContext&, const LiveFile&);
//     Result<Fd> restore(const RestoreContext&) const;
//     Status finish(const Process&) const;  // Optional.
//   };
#pragma once

#include "ckpt/state/kind/kind.h"

namespace cr {

template <class Item>
struct EachFile {
  using Record = ListRecord<Item, "files">;

  static bool claims(const LiveFile& file) { return Item::claims(file); }

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files) {
    Record record;
    for (const LiveFile& file : files) {
      CR_ASSIGN(Item item, Item::capture(capture, file));
      item.file = file.id;
      record.items.push_back(std::move(item));
    }
    return record;
  }

  static Status restore(const Record& record, ReopenedFiles& reopened) {
    for (const Item& item : record.items) {
      CR_ASSIGN(Fd file, item.restore(reopened.restore_context));
      CR_TRY(reopened.provide(item.file, std::move(file)));
    }
    return {};
  }

  static Status finish(const Record& record, const RestoreContext& /*restore_context*/,
                       const Process& process) requires requires(const Item& item) {
    item.finish(process);
  }
  {
    for (const Item& item : record.items) CR_TRY(item.finish(process));
    return {};
  }
};

}  // namespace cr
