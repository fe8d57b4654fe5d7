#include "ckpt/state/files/capture/file_capture.h"

#include <algorithm>

#include "ckpt/journal/other_writers.h"
#include "ckpt/state/files/capture/file_sync.h"
#include "ckpt/state/files/capture/file_uses.h"
#include "ckpt/state/files/capture/mapped_memory.h"
#include "ckpt/state/files/capture/scripts.h"
#include "ckpt/state/files/common/saved_file.h"
#include "ckpt/state/files/common/temporary_files.h"
#include "ckpt/state/kind/inherited.h"
#include "ckpt/state/paths/path_utils.h"

namespace cr {
namespace {

// Up to this size, hashing a file is cheaper than looking up its fingerprint in the previous image.
constexpr uint64_t kSmallFile = 4 * kMiB;
// The total size of larger files, other than the job's own, that are hashed in full while the job
// is stopped. Files beyond the budget are sampled.
constexpr uint64_t kHashingBudget = kGiB;

bool writes_in_place(const FileUse& use) {
  return use.may_write() && (use.file == nullptr || (use.file->flags & O_APPEND) == 0);
}

bool reads(const FileUse& use) { return use.file == nullptr || use.file->readable(); }

int64_t offset_of(const LiveFile& file) {
  return std::max(sys(SYS_lseek, file.fd, 0, SEEK_CUR), 0L);
}

bool only_appends(const FileUse& use) {
  if (!writes_in_place(use)) return true;
  return use.file != nullptr && !use.file->readable() && offset_of(*use.file) == use.status.st_size;
}

// Opens the file again for the saver, so that nothing moves the job's file offset.
Result<ReadableFile> open_for_saving(const FileUses& uses, const SavedFile& saved) {
  const auto open = std::ranges::find_if(uses, [](const FileUse& u) { return u.file != nullptr; });
  Result<ReadableFile> again =
      open_readable(open != uses.end() ? descriptor_path(open->file->fd) : saved.path, saved.path);
  if (again.ok() || again.error().code != EACCES) return again;
  // An unlinked file is read only with pread(), so the job's own open file description is safe to
  // use.
  for (const FileUse& use : uses) {
    if (uses[0].has_name || use.file == nullptr || !use.file->readable()) continue;
    ReadableFile shared{.status = use.status, .name = saved.path};
    append_range(shared.data, {0, shared.size()});
    CR_ASSIGN(shared.fd, duplicate(use.file->fd));
    return shared;
  }
  return system_failure(-EACCES, "cannot read ", quote(saved.path));
}

// Builds the SavedFile record of one file at a time, within budgets for hashing and for temporary
// files.
class FileCapture {
 public:
  FileCapture(CaptureContext& capture, const Ownership& ownership,
              std::span<const TemporaryEntry> temporaries)
      : capture_(capture),
        ownership_(ownership),
        temporaries_(temporaries),
        mapped_memory_(capture) {}

  Result<SavedFile> save(const FileUses& uses) {
    SavedFile saved{.path = uses[0].path, .mode = uses[0].status.st_mode & ALLPERMS};
    saved.written = std::ranges::any_of(uses, &FileUse::may_write);
    saved.mapped_for_writing = std::ranges::any_of(
        uses, [](const FileUse& use) { return use.mapping != nullptr && use.may_write(); });
    add_openings(uses, saved);
    CR_TRY(uses[0].has_name ? save_named(uses, saved) : save_unlinked(uses, saved));
    return saved;
  }

  void finish() {
    for (auto& [device, file] : unsynced_) capture_.file_systems_to_sync.push_back(std::move(file));
  }

 private:
  void add_openings(const FileUses& uses, SavedFile& saved) {
    // Mappings get open file descriptions of their own: one for all read-only mappings of the file,
    // and one for all writable mappings.
    OpenFileId for_mappings[2] = {kNoOpenFile, kNoOpenFile};
    for (const FileUse& use : uses) {
      if (use.file != nullptr) {
        saved.openings.push_back({use.file->id, offset_of(*use.file)});
        capture_.snapshot.open_files[use.file->id - 1].label =
            use.has_name ? saved.path : use.file->link;
        saved.standard_input |= use.file->holders[0].number == 0 && !saved.written;
      } else if (use.mapping != nullptr) {
        OpenFileId& id = for_mappings[use.may_write() ? 1 : 0];
        if (id == kNoOpenFile) {
          Vector<OpenFile>& table = capture_.snapshot.open_files;
          table.push_back({kFileKindId, use.may_write() ? O_RDWR : O_RDONLY, saved.path});
          id = static_cast<OpenFileId>(table.size());
          saved.openings.push_back({id});
        }
        use.mapping->open_file = id;
      }
    }
  }

  Status save_unlinked(const FileUses& uses, SavedFile& saved) {
    const FileUse& first = uses[0];
    saved.role = FileRole::kDeleted;
    saved.carried = true;
    // A file without a mode is only mapped; see FileUse::status.
    if (first.status.st_mode == 0) {
      saved.mode = S_IRUSR | S_IWUSR;
      CR_TRY(mapped_memory_.save(uses, saved));
    } else {
      CR_TRY(save_through_descriptor(uses, saved));
    }
    if (saved.path.starts_with(kMemfdPrefix)) {
      saved.path.erase(0, kMemfdPrefix.size());
      saved.role = FileRole::kMemory;
    } else if (first.status.st_mode == 0 && !is_on_disk(saved.path)) {
      saved.role = FileRole::kMemory;
    }
    return {};
  }

  Status save_through_descriptor(const FileUses& uses, SavedFile& saved) {
    const FileStatus& status = uses[0].status;
    saved.out_of_reach = status.st_nlink > 0;
    const bool loses_output = saved.out_of_reach && saved.written;
    if (loses_output && !is_inherited(context(), status)) {
      return transient_failure(
          "the job writes to ", quote(saved.path),
          ", which still exists but cannot be opened by that name again; have the job "
          "open it by a name that lasts");
    }
    if (loses_output && !std::ranges::any_of(uses, reads)) return {};
    CR_ASSIGN(ReadableFile file, open_for_saving(uses, saved));
    saved.fingerprint = fingerprint_from_status(file.status);
    saved.seals = static_cast<int>(std::max(sys(SYS_fcntl, file.fd.get(), F_GET_SEALS), 0L));
    return carry(std::move(file), saved);
  }

  // Whether a deleted file was on a disk. It then goes back to a disk, since it may exceed memory.
  static bool is_on_disk(Text path) {
    return path.starts_with('/') && !path.starts_with("/dev/") && path != "/anon_hugepage";
  }

  Status save_named(const FileUses& uses, SavedFile& saved) {
    saved.temporary =
        std::ranges::binary_search(temporaries_, saved.path, {}, &TemporaryEntry::path);
    const bool named = (!uses.back().is_open() && !saved.temporary) || ownership_.names(saved.path);
    const bool excluded = ownership_.excludes(saved.path);
    const bool must_carry = named || (saved.temporary && admit_temporary(uses[0]));
    if (!excluded && (must_carry || std::ranges::any_of(uses, writes_in_place))) {
      saved.role = FileRole::kOwn;
    }
    saved.sequential = std::ranges::all_of(uses, only_appends) && saved.written && !named;
    Result<ReadableFile> file = open_for_saving(uses, saved);
    if (!file.ok()) {
      if (file.error().code != EACCES || named) return file.error();
      saved.fingerprint = fingerprint_from_status(uses[0].status);
      return {};
    }
    CR_ASSIGN(saved.fingerprint, choose_fingerprint(*file, saved));
    saved.fingerprint.born = birth_time(saved.path);
    if (saved.written) CR_TRY(sync_later(*file));
    const auto has_other_path = [&](const FileUse& use) {
      return use.file != nullptr && use.file->link != saved.path;
    };
    if (saved.written && std::ranges::any_of(uses, has_other_path))
      capture_.known_files.push_back({file->status, saved.path});
    const bool in_shared_memory = directory_name(saved.path) == kSharedMemoryDirectory;
    const bool own = saved.role == FileRole::kOwn;
    saved.is_script = !own && !saved.written && is_script(*file, uses, capture_);
    saved.carried = saved.is_script || (!excluded && (in_shared_memory || must_carry ||
                                                      (own && file->size() <= kMaxCarriedOwnFile)));
    return saved.carried ? carry(std::move(*file), saved) : Status();
  }

  // Returns whether a temporary file fits into the budget for carrying them, and warns if not.
  bool admit_temporary(const FileUse& use) {
    const uint64_t size = std::min<uint64_t>(use.status.st_size, use.status.st_blocks * 512);
    if (size <= temporary_budget_) {
      temporary_budget_ -= size;
      set_job_writer_mark(use.path, context());
      return true;
    }
    capture_.warnings.push_back(
        cat("the job's temporary files in ", quote(directory_name(use.path)), " come to more than ",
            human_size(max_temporary_bytes()), ", so some do not travel, and a restart on a node ",
            "that lacks them is refused; carry them all with --own"));
    return false;
  }

  Result<Fingerprint> choose_fingerprint(const ReadableFile& file, const SavedFile& saved) {
    if (file.size() <= kSmallFile) return take_fingerprint(file, HashDepth::kWhole);
    if (saved.role == FileRole::kOwn) {
      const SavedFile* earlier =
          saved.sequential && file.size() > kLargeFile ? find_earlier(saved, file) : nullptr;
      if (earlier != nullptr && earlier->sequential)
        return extend_fingerprint(file, earlier->fingerprint);
      return take_fingerprint(file, HashDepth::kWhole);
    }
    const SavedFile* earlier = saved.written ? nullptr : find_earlier(saved, file);
    if (earlier != nullptr && !earlier->written &&
        earlier->fingerprint.proves_untouched(file.status)) {
      return earlier->fingerprint;
    }
    if (file.size() > std::min(kLargeFile, budget_))
      return take_fingerprint(file, HashDepth::kSampled);
    budget_ -= file.size();
    return take_fingerprint(file, HashDepth::kWhole);
  }

  // Returns the record of the same file in the image that this checkpoint replaces, or null.
  const SavedFile* find_earlier(const SavedFile& saved, const ReadableFile& file) {
    if (!earlier_) {
      earlier_.emplace();
      if (const Result<ImageReader> image = ImageReader::open(capture_.image.path()); image.ok()) {
        earlier_ = saved_files_of(read_snapshot(*image).value_or({})).files;
      }
      std::ranges::sort(*earlier_, {}, &SavedFile::path);
    }
    const auto found = std::ranges::lower_bound(*earlier_, saved.path, {}, &SavedFile::path);
    const bool same = found != earlier_->end() && found->path == saved.path &&
                      found->fingerprint.inode == file.status.st_ino;
    return same ? &*found : nullptr;
  }

  // Stores the file's data in the image.
  Status carry(ReadableFile file, SavedFile& saved) {
    if (file.data.empty()) return {};
    const uint64_t size = file.size();
    CR_ASSIGN(const int source, capture_.image.keep_open(std::move(file.fd)));
    saved.pieces.push_back({0, capture_.image.add({size, std::move(file.data), source})});
    return {};
  }

  Status sync_later(const ReadableFile& file) {
    // On a network file system, only an fsync() of the file itself reports that data was lost.
    const bool singly = capture_.to_sync.size() < kMaxSyncedSingly ||
                        !journal::is_local_file_system(file_system_of(file.fd.get()));
    const auto is_near = [&](const auto& other) { return other.first == file.status.st_dev; };
    if (!singly && std::ranges::any_of(unsynced_, is_near)) return {};
    CR_ASSIGN(Fd copy, duplicate(file.fd.get()));
    if (singly) {
      CR_ASSIGN(capture_.to_sync.emplace_back(), capture_.store.add(std::move(copy)));
    } else {
      unsynced_.emplace_back(file.status.st_dev, std::move(copy));
    }
    return {};
  }

  const JobContext& context() const { return capture_.snapshot.context; }

  CaptureContext& capture_;
  const Ownership& ownership_;
  std::span<const TemporaryEntry> temporaries_;
  MappedMemory mapped_memory_;
  uint64_t temporary_budget_ = max_temporary_bytes();
  std::optional<Vector<SavedFile>> earlier_;
  uint64_t budget_ = kHashingBudget;
  // For each device that is to be synced with syncfs(), one open file on it.
  Vector<std::pair<uint64_t, Fd>> unsynced_;
};

// Records the journal's state and the job's temporary files. Appends the temporary regular files to
// `closed`, the list of files that are saved whether or not they are open.
Status add_temporary_files(const CaptureContext& capture, const Ownership& ownership,
                           SavedFiles& record, Vector<Ownership::Entry>& closed) {
  const journal::Epoch& epoch = capture.epochs[0];
  record.journal = {epoch.header().facts.capacity, epoch.header().facts.tag, epoch.header().end,
                    capture.evicts};
  record.temporary_directories = epoch.notes(journal::NoteKind::kProgramTemporaryDirectory);
  for (String& directory : record.temporary_directories) directory = real_path(directory);
  const TemporaryDirectories directories(capture.snapshot.context, record.temporary_directories);
  for (const Ownership::Entry& entry : list_temporary_files(epoch, directories, ownership)) {
    CR_ASSIGN(record.temporary_entries.emplace_back(), describe_temporary(entry));
    if (S_ISREG(entry.status.st_mode) && !ownership.names(entry.path)) closed.push_back(entry);
  }
  return {};
}

// If the file is another hard link to a temporary file that is already saved, records the link and
// returns true.
bool save_as_hard_link(const FileUses& uses, SavedFiles& record) {
  const FileUse& use = uses[0];
  if (use.is_open() || use.status.st_nlink < 2) return false;
  const auto entry =
      std::ranges::lower_bound(record.temporary_entries, use.path, {}, &TemporaryEntry::path);
  if (entry == record.temporary_entries.end() || entry->path != use.path) return false;
  const auto first = std::ranges::find_if(record.files, [&](const SavedFile& file) {
    return file.temporary && file.fingerprint.inode == use.status.st_ino &&
           leads_to(file.path, use.status);
  });
  if (first != record.files.end()) entry->target = first->path;
  return first != record.files.end();
}

}  // namespace

Result<SavedFiles> capture_files(CaptureContext& capture, std::span<const LiveFile> files) {
  const JobContext& context = capture.snapshot.context;
  const Ownership ownership(context, context.settings.own);
  Status listed;
  Vector<Ownership::Entry> named = ownership.list_named(listed);
  CR_TRY(listed);
  SavedFiles record{.has_patterns = !context.settings.own.empty(),
                    .is_of_part = context.spans_nodes()};
  for (const Ownership::Entry& entry : named) {
    (S_ISDIR(entry.status.st_mode) ? record.named_directories : record.named).push_back(entry.path);
  }
  if (!capture.epochs.empty()) CR_TRY(add_temporary_files(capture, ownership, record, named));
  CR_ASSIGN(const Vector<FileUses> groups, gather_uses(capture, files, named));
  FileCapture file_capture(capture, ownership, record.temporary_entries);
  for (const FileUses& uses : groups) {
    if (save_as_hard_link(uses, record)) continue;
    CR_ASSIGN(record.files.emplace_back(), file_capture.save(uses));
  }
  file_capture.finish();
  return record;
}

}  // namespace cr
