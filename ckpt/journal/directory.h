// The journal's directory beside an image: creating epochs in it, and removing them.
#pragma once

#include "ckpt/journal/epoch.h"
#include "ckpt/sys/pages.h"

namespace cr::journal {

// ".NAME.journal", beside the file that `image` leads to.
String directory_of(const String& image);
// Has a random name.
String new_epoch_directory(const String& image);

// As large as the caller's limits on memory and files leave room for, since every process maps it.
uint32_t choose_capacity();

// A file that has a record from the start.
struct KnownFile {
  FileStatus status{};
  String path;
  uint32_t flags =
      0;  // With kWritableWithoutCalls and without kInImage, all of the file is copied at once.
};

struct Note {
  NoteKind kind{};
  String text;
};

struct NewEpoch {
  String directory;     // Empty for a log that is only in memory.
  Header::Facts facts;  // The caller sets capacity, job, supervisor, tag and keeps_old_data.
  // A write() that a checkpoint has interrupted may still read a record at its offset in the log
  // before, so the file must reach that far.
  Offset least_size = 0;
  Vector<Note> settings;
  Vector<Note> notes;
  Vector<KnownFile> files;
};

// Replaces an epoch of the same name, atomically. The returned mapping holds the log's shared lock.
// A log that keeps old data is on disk by then.
Result<Pages> create_epoch(const NewEpoch& epoch);

// The directories of the epochs in a journal, in no order.
Vector<String> list_epochs(const String& journal);

// Whether a process of the job has the epoch's log mapped, on any host that shares locks.
bool is_in_use(const String& epoch_directory);

// Once an image leads to `epoch_directory`, deletes the epochs that only the image before needed:
// `predecessor`, those before it, and any that a killed save has left.
void remove_earlier_epochs(const String& epoch_directory, const String& predecessor);
void remove_epoch(const String& epoch_directory);
void remove_journal(const String& image);

}  // namespace cr::journal
