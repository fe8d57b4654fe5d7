#include "ckpt/state/files/capture/journal_capture.h"

#include "ckpt/image/io/image_file.h"
#include "ckpt/state/files/common/epoch_start.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/clock.h"

namespace cr {

using namespace journal;

namespace {

// A nearly full journal asks for an early checkpoint. This interval keeps such checkpoints from
// taking all of the job's time.
constexpr int64_t kMinTimeBetweenEarlyCheckpoints = 30 * kSecond;

void warn_of_other_writer(CaptureContext& capture, Text path) {
  const String warning =
      cat("something else writes to ", quote(path), " too, so it does not go back in time after a ",
          "crash, and the job's part may be there twice; give each job a file of its own, or ",
          "accept that with --shared");
  if (std::ranges::count(capture.warnings, warning) == 0) capture.warnings.push_back(warning);
}

void warn_of_gaps(CaptureContext& capture) {
  const Epoch& epoch = capture.epochs[0];
  for (const String& program : epoch.notes(NoteKind::kUnobservedProgram)) {
    capture.warnings.push_back(cat(
        "the job runs ", quote(program), ", whose changes to files ckpt cannot see. They stay ",
        "after a crash, and its temporary files do not travel; name each of its files with --own"));
  }
  for (const FileRecord* file : epoch.all<FileRecord>()) {
    if (file->is_new()) continue;
    if (file->has(kHasOtherWriter) && file->has(kWritten)) {
      warn_of_other_writer(capture, file->head.text());
    } else if (file->has(kDataLost)) {
      capture.warnings.push_back(
          cat("the journal could not keep the old data of ", quote(file->head.text()),
              ". A restart is refused whenever the job has rewritten that file since its last ",
              "checkpoint; make room beside the image, or leave the file out with --shared"));
    }
  }
  for (const NameRecord* name : epoch.all<NameRecord>()) {
    const auto* file = epoch.find<FileRecord>(name->after);
    const bool is_shared_now = file != nullptr && file->is_new() && S_ISREG(file->facts.mode) &&
                               file->has(kHasOtherWriter) && !file->has(kGone | kWrittenInPlace);
    if (is_shared_now || (name->state == NameState::kUsedByOthers && !epoch.has(kSpansNodes)))
      warn_of_other_writer(capture, name->path());
  }
  if ((epoch.header().flags & kOverflowed) != 0) {
    capture.warnings.emplace_back(
        "the job has changed more files than its journal holds, so some temporary files may not "
        "travel; save more often with --every, or name them with --own");
  }
}

void warn_of_large_files(CaptureContext& capture, const SavedFiles& saved) {
  const Fd directory =
      open_file(String(directory_name(capture.snapshot.context.image)), O_PATH).value_or({});
  const uint64_t room = storage::free_disk_space(directory.get()) / 2;
  for (const SavedFile& file : saved.files) {
    if (file.role != FileRole::kOwn || file.carried || !file.written || file.sequential) continue;
    const uint64_t size = status_of(file.path).value_or({}).st_blocks * 512;
    if (capture.epochs.empty()) {
      capture.warnings.push_back(
          cat("without a journal, a restart is refused if the job has rewritten ", quote(file.path),
              " since its last checkpoint; carry the file in the image with --own"));
    } else if (size > room || file.fingerprint.depth == HashDepth::kSizeOnly) {
      capture.warnings.push_back(
          cat("the journal cannot hold all of ", quote(file.path), ", so a restart is refused if ",
              "the job has rewritten much of it since its last checkpoint; put the image on a ",
              "disk with more room"));
    }
  }
}

// Appends the epochs before the last of `epochs`, up to one that has any of `stop_flags`.
void read_predecessors(Vector<Epoch>& epochs, uint32_t stop_flags) {
  for (;;) {
    const String directory = epochs.back().predecessor();
    Result<Epoch> earlier = directory.empty() ? failure("") : Epoch::read(directory);
    if (!earlier.ok() || earlier->has(stop_flags)) return;
    epochs.push_back(std::move(*earlier));
  }
}

void name_successor(const Log& log, Text directory, HeaderFlag flag) {
  Header& header = log.header();
  header.flags &= ~kEndsInEviction;  // An earlier eviction may have failed.
  header.successor[directory.copy(header.successor, sizeof header.successor - 1)] = '\0';
  header.flags |= flag;
  log.sync();
}

}  // namespace

Vector<Epoch> read_open_epochs(const Log& log) {
  Vector<Epoch> epochs;
  if (!log.valid()) return epochs;
  epochs.push_back(Epoch::copy_of(log));
  read_predecessors(epochs, kSuperseded | kClosed);
  return epochs;
}

void subtract_journal_links(CaptureContext& capture, std::span<LiveFile> files) {
  Vector<LiveFile*> renamed;
  for (LiveFile& file : files) {
    if (S_ISREG(file.status.st_mode) && file.status.st_nlink > 0 &&
        !leads_to(file.link, file.status))
      renamed.push_back(&file);
  }
  if (renamed.empty() || capture.epochs.empty()) return;
  Vector<Epoch> epochs = capture.epochs;
  read_predecessors(epochs, kSuperseded);
  for (const Epoch& epoch : epochs) {
    for (const FileRecord* record : epoch.all<FileRecord>()) {
      for (LiveFile* file : renamed) {
        if (!record->has(kLinked) || record->facts.inode != file->status.st_ino) continue;
        const String link = epoch.find_link(*record);
        if (!leads_to(link, file->status)) continue;
        if (--file->status.st_nlink == 0)
          capture.known_files.push_back({file->status, link, kNameless});
      }
    }
  }
}

Status start_next_epoch(CaptureContext& capture, const Log& log) {
  const bool evicts = capture.evicts;
  JobContext& context = capture.snapshot.context;
  const SavedFiles saved = saved_files_of(capture.snapshot);
  if (!evicts) warn_of_large_files(capture, saved);
  context.journal.clear();
  if (!log.valid()) return {};
  warn_of_gaps(capture);
  capture.image.require(storage::Feature::kFileJournal);
  context.journal = new_epoch_directory(context.image);
  // An evicted job changes no more files, so the restart creates the epoch instead.
  if (evicts && context.settings.checkpoints_in_journal() > 1)
    name_successor(log, context.journal, kEndsInEviction);
  if (evicts) return {};

  NewEpoch epoch = describe_epoch(context, saved, {});
  add_predecessor(epoch, capture.epochs[0]);
  epoch.facts.keeps_old_data = 1;
  if ((log.header().flags & kAskedForCheckpoint) != 0)
    epoch.facts.earliest_checkpoint = read_clock(CLOCK_REALTIME) + kMinTimeBetweenEarlyCheckpoints;
  add_mapped_files(epoch, saved, {});
  epoch.files.insert(epoch.files.end(), capture.known_files.begin(), capture.known_files.end());
  if (const Result<Pages> created = create_epoch(epoch); !created.ok()) {
    remove_epoch(std::exchange(context.journal, {}));
    // Fail the checkpoint. The previous image has a journal, and so protects the job better.
    if (log.keeps_old_data()) return created.error();
    capture.warnings.push_back(cat("the checkpoint has no journal (", created.error().message,
                                   "), so after a crash only open files go back in time"));
    return {};
  }
  name_successor(log, context.journal, kHasSuccessor);
  return {};
}

}  // namespace cr
