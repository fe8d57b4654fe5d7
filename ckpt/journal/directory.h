// Creates and removes epochs in the journal's directory, which lies beside the image.
#pragma once

#include "ckpt/journal/epoch.h"
#include "ckpt/sys/pages.h"

namespace cr::journal {

// The journal's directory: ".NAME.journal" beside the image, after following symbolic links.
String directory_of(const String& image);
// A random path for a new epoch in the image's journal. The directory is not created.
String new_epoch_directory(const String& image);

// Chooses the capacity of a log, in bytes. Every process maps the whole log, so it must fit well
// within the caller's limits on memory and file size.
uint32_t choose_capacity();

// A file for which a FileRecord is added when the epoch is created, before the job has changed the
// file.
struct KnownFile {
  FileStatus status{};
  String path;
  // FileFlag bits. With kWritableWithoutCalls and without kInImage, the whole file is copied when
  // the epoch is created.
  uint32_t flags = 0;
};

struct Note {
  NoteKind kind{};
  String text;
};

// What create_epoch() puts into a new epoch.
struct NewEpoch {
  String directory;     // Empty for a log that is only in memory.
  Header::Facts facts;  // The caller sets capacity, job, supervisor, tag and keeps_old_data.
  bool spans_nodes = false;
  // The minimum size of the log's file. A write() that a checkpoint has interrupted may still read
  // the offset that its record had in the previous log, so the new file must reach that far.
  Offset min_size = 0;
  // The notes that describe the job. They come first in the log, where Log::has_setting() finds
  // them.
  Vector<Note> settings;
  Vector<Note> notes;  // The other notes, which follow the settings.
  Vector<KnownFile> files;
};

// Creates an epoch, and atomically replaces any epoch of the same name. Returns the mapping of its
// log, which holds the log's shared lock. A log that keeps old data is on disk when this returns.
Result<Pages> create_epoch(const NewEpoch& epoch);

// The directories of the epochs in a journal, in no order.
Vector<String> list_epochs(const String& journal);

// Whether a process of the job has the epoch's log mapped, on any host that shares locks.
bool is_in_use(const String& epoch_directory);

// The epoch in the same journal that leads to `epoch_directory`, which need not exist.
std::optional<Epoch> find_predecessor(const String& epoch_directory);

// Call this after committing an image that refers to `epoch_directory`. Of `predecessor` and the
// epochs before it, it deletes those that none of the last `images` images needs. It also deletes
// any epoch that a killed save has left. An epoch in the journal of another image loses its old
// data, but keeps its log with the flag kSuperseded.
void remove_earlier_epochs(const String& epoch_directory, const String& predecessor,
                           uint32_t images);
void remove_epoch(const String& epoch_directory);
void remove_journal(const String& image);

}  // namespace cr::journal
