// The journal identifies files by their inode numbers, and a file that the undo recreates gets a
// new number. RecreatedInodes translates the new numbers back. It keeps them in the journal, so
// that the next restart can go on with an undo that was killed.
#pragma once

#include "ckpt/journal/epoch.h"

namespace cr {

class RecreatedInodes {
 public:
  // Reads what earlier restarts have stored for this chain of epochs, which is not empty.
  Status load(std::span<const journal::Epoch> epochs);

  void add(uint64_t recorded, uint64_t present);
  // Goes back past a restart that had recreated files, to the numbers from before that restart.
  void add_earlier(std::span<const journal::InodeChange> changes);
  Vector<journal::InodeChange> changes() const;
  // The number that the file with the inode `present` had while the job ran.
  uint64_t recorded_number(uint64_t present) const;

  // Stores the numbers that were added since the last call. They count from the moment at which
  // `epoch` is marked as undone from `undone_from`.
  Status store(const journal::Epoch& epoch, journal::Offset undone_from);

 private:
  // The file holds an array of these.
  struct Entry {
    uint64_t recorded = 0;
    uint64_t present = 0;
    uint64_t epoch = 0;
    uint64_t undone_from = 0;
  };

  String path_;
  Vector<Entry> entries_;
  size_t stored_count_ = 0;
};

}  // namespace cr
