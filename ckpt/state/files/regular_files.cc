// The kind for regular files, whether linked, unlinked or only mapped. Capturing is done in
// capture/. Restoring first undoes the journal (undo/) and then compares each file with the image
// (rollback.cc).
#include <algorithm>

#include "ckpt/state/files/capture/file_capture.h"
#include "ckpt/state/files/common/epoch_start.h"
#include "ckpt/state/files/common/unlinked_files.h"
#include "ckpt/state/files/rollback.h"
#include "ckpt/state/files/shared_files.h"
#include "ckpt/state/files/undo/find_journal.h"
#include "ckpt/state/files/undo/undo.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/log.h"
#include "ckpt/sys/strict_lookups.h"

namespace cr {
namespace {

// The magic numbers of file systems whose files look regular but have state beyond their bytes.
constexpr uint64_t kMessageQueues = 0x19800202;
constexpr uint64_t kSecretMemory = 0x5345434d;
constexpr uint64_t kDmaBuffers = 0x444d4142;
constexpr uint64_t kNamespaces = 0x6e736673;

Status check_record(const SavedFile& file, const RestoreContext& restore_context) {
  const ImageReader& image = restore_context.image;
  bool sound = file.role <= FileRole::kMemory && file.fingerprint.size <= INT64_MAX &&
               file.fingerprint.depth <= HashDepth::kExtended;
  for (const FilePiece& piece : file.pieces) {
    sound = sound && piece.content != kNoContent && piece.content <= image.content_count() &&
            piece.offset <= file.fingerprint.size &&
            image.info(piece.content).size <= file.fingerprint.size - piece.offset;
  }
  if (!sound)
    return failure("the image is damaged: its record of ", quote(file.path), " is unsound");
  for (const FileOpening& opening : file.openings) {
    CR_TRY(saved_open_file(restore_context.snapshot, opening.id));
  }
  return file.role == FileRole::kMemory ? Status() : check_saved_path(file.path);
}

Status open_all(const SavedFile& file, const String& path, ReopenedFiles& reopened) {
  for (const FileOpening& opening : file.openings) {
    CR_ASSIGN(const OpenFile* saved, reopened.saved(opening.id));
    CR_ASSIGN(Fd opened, open_despite_mode(path, opening_flags(saved->flags)));
    if (opening.offset != 0) {
      CR_TRY(check(sys(SYS_lseek, opened.get(), opening.offset, SEEK_SET), "cannot seek in ",
                   quote(file.path)));
    }
    CR_TRY(reopened.provide(opening.id, std::move(opened)));
  }
  return {};
}

Status restore_unlinked(const SavedFile& file, ReopenedFiles& reopened) {
  if (file.out_of_reach && file.written) {
    log_warning("the job was given ", quote(file.path),
                " but cannot open it itself; what it writes there from now on is lost");
  }
  CR_ASSIGN(const Fd made, make_unlinked_file(file, reopened.restore_context));
  CR_TRY(open_all(file, descriptor_path(made.get()), reopened));
  return restore_mode_and_seals(file, made.get());
}

// Gives the job an empty memfd in place of a missing file, under --allow files. If the file was
// mapped, the memfd gets its size so that the mapping does not raise SIGBUS.
Status substitute(const SavedFile& file, ReopenedFiles& reopened) {
  CR_ASSIGN(const Fd made, make_memory_file(base_name(file.path)));
  const auto is_mapped = [&](const Process& process) {
    return std::ranges::any_of(process.mappings, [&](const Mapping& mapping) {
      return std::ranges::count(file.openings, mapping.open_file, &FileOpening::id) != 0;
    });
  };
  if (std::ranges::any_of(reopened.restore_context.snapshot.processes, is_mapped)) {
    sys(SYS_ftruncate, made.get(), file.fingerprint.size);
  }
  return open_all(file, descriptor_path(made.get()), reopened);
}

Status restore_named(const SavedFiles& record, const Rollback& rollback, Undo& undo,
                     ReopenedFiles& reopened) {
  CR_ASSIGN(const auto made, make_temporary_entries(record, reopened.restore_context));
  CR_TRY(rollback.restore_own_directories(record, undo.report));
  for (const SavedFile& file : record.files) {
    if (!file.has_name()) continue;
    if (rollback.is_edited_script(file)) {
      CR_TRY(restore_unlinked(file, reopened));
      continue;
    }
    CR_ASSIGN(const String path, rollback.restore(file, undo.displaced, undo.report));
    CR_TRY(path.empty() ? substitute(file, reopened) : open_all(file, path, reopened));
  }
  CR_TRY(link_temporary_files(record, reopened.restore_context));
  finish_temporary_entries(made, reopened.restore_context);
  return {};
}

struct RegularFiles {
  using Record = SavedFiles;

  static bool claims(const LiveFile& file) {
    if (file.fd < 0 || !S_ISREG(file.status.st_mode) || !file.link.starts_with('/')) return false;
    if ((file.flags & O_PATH) != 0 && file.status.st_nlink > 0) return false;
    const uint64_t type = file_system_of(file.fd);
    return !is_pseudo_file_system(type) && type != kMessageQueues && type != kSecretMemory &&
           type != kDmaBuffers && type != kNamespaces;
  }

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files) {
    return capture_files(capture, files);
  }

  static Status check(const Record& record, const RestoreContext& restore_context) {
    for (const String& path : record.named_directories) CR_TRY(check_saved_path(path));
    for (const TemporaryEntry& entry : record.temporary_entries)
      CR_TRY(check_saved_path(entry.path));
    if (record.journal.capacity % journal::kGrowthStep != 0 || record.journal.capacity > kGiB ||
        record.journal.log_size > record.journal.capacity)
      return failure("the image is damaged: its record of the journal is unsound");
    const WriterChecks writer_checks(restore_context, restore_context.journal);
    const Rollback rollback(restore_context, restore_context.journal, writer_checks);
    for (const SavedFile& file : record.files) {
      CR_TRY(check_record(file, restore_context));
      if (file.has_name()) CR_TRY(rollback.check(file));
    }
    return {};
  }

  static Status restore(const Record& record, ReopenedFiles& reopened) {
    const StrictLookups strict;
    // Unlinked files come first, so that a full disk is noticed before any user file is changed.
    for (const SavedFile& file : record.files) {
      if (!file.has_name()) CR_TRY(restore_unlinked(file, reopened));
    }
    const RestoreContext& restore_context = reopened.restore_context;
    const AgentLink* const agent = reopened.agent;
    if (agent != nullptr) CR_TRY(agent->pass(Barrier::kVerified));
    FoundJournal journal = find_journal(restore_context);
    if (!journal.epoch_in_use.empty() && journal.epoch_in_use == restore_context.context.journal)
      return failure("another restart of ", quote(restore_context.image.path()),
                     " has just begun; wait for it");
    for (const String& warning : journal.warnings) log_warning(warning);
    if (!journal.refusal.empty())
      log_warning(journal.refusal, "; going on because of --allow files");
    link_moved_directories(restore_context.context);

    const WriterChecks writer_checks(restore_context, journal);
    const String displaced_path = displaced_directory(restore_context.context.head_image());
    DisplacedFiles displaced(displaced_path, restore_context.context.part.index);
    ChangeReport report;
    Undo undo{journal, writer_checks, displaced, report, paths_in_image(restore_context)};
    undo.only_node_local = agent != nullptr;
    if (agent != nullptr) CR_TRY(undo_shared_files(*agent, restore_context, undo));
    if (journal.epoch_in_use.empty()) CR_TRY(undo_epochs(undo, restore_context, journal.epochs));
    const Rollback rollback(restore_context, journal, writer_checks);
    if (agent != nullptr) CR_TRY(roll_back_shared_files(*agent, restore_context, rollback, undo));
    CR_TRY(restore_named(record, rollback, undo, reopened));
    report.summarize(displaced_path);
    start_epoch_of_resumed_job(record, restore_context, journal, undo.inodes.changes());
    return agent != nullptr ? finish_shared_files(*agent, restore_context) : Status();
  }

  static bool needs_finish(const Record& record) {
    return std::ranges::any_of(record.files, [](const SavedFile& file) { return file.seals != 0; });
  }

  static Status finish(const Record& record, const RestoreContext& /*restore_context*/,
                       const Process& process) {
    for (const SavedFile& file : record.files) restore_future_write_seal(file, process);
    return {};
  }
};

}  // namespace

extern const Kind kFileKind = make_kind<RegularFiles>(kFileKindId, "file");

}  // namespace cr
