// For a kind whose files do not depend on each other. `Item` is the record of one:
//
//   struct Eventfd {
//     OpenFileId file;
//     static bool claims(const LiveFile&);
//     static Result<Eventfd> capture(Capture&, const LiveFile&);
//     Result<Fd> restore(const Restoration&) const;
//     Status finish(const Process&) const;  // Optional.
//   };
#pragma once

#include "ckpt/state/kind.h"

namespace cr {

template <class Item>
struct EachFile {
  struct Record {
    Vector<Item> files;

    template <class V>
    void fields(V& v) {
      v(1, "files", files);
    }
  };

  static bool claims(const LiveFile& file) { return Item::claims(file); }

  static Result<Record> capture(Capture& capture, std::span<const LiveFile> files) {
    Record record;
    for (const LiveFile& file : files) {
      CR_ASSIGN(Item item, Item::capture(capture, file));
      item.file = file.id;
      record.files.push_back(std::move(item));
    }
    return record;
  }

  static Status restore(const Record& record, Reopening& reopening) {
    for (const Item& item : record.files) {
      CR_ASSIGN(Fd file, item.restore(reopening.restoration));
      CR_TRY(reopening.provide(item.file, std::move(file)));
    }
    return {};
  }

  static Status finish(const Record& record, const Restoration& /*restoration*/,
                       const Process& process) {
    if constexpr (requires(const Item& item) { item.finish(process); }) {
      for (const Item& item : record.files) CR_TRY(item.finish(process));
    }
    return {};
  }
};

}  // namespace cr
