#include "ckpt/state/files/undo/find_journal.h"

#include <unistd.h>

#include "ckpt/journal/directory.h"
#include "ckpt/state/files/common/saved_file.h"
#include "ckpt/state/files/undo/databases.h"
#include "ckpt/state/files/undo/planned_changes.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/clock.h"

namespace cr {

using namespace journal;

namespace {

constexpr size_t kMaxEpochs = 10000;
constexpr int64_t kWaitForRunning = kSecond;
// A killed process keeps the log mapped until it has freed its memory, which can take long.
constexpr int64_t kWaitForDying = 30 * kSecond;

constexpr Text kMissingJournalEffect =
    ". Files that the job had open go back in time, but its later changes to other files stay";

constexpr Text kSupersededMessage =
    "the job has gone on under another image, or without this journal";

bool has_changes(const Epoch& epoch) {
  return std::ranges::any_of(epoch.offsets(), [&](Offset offset) {
    const auto* file = record_as<FileRecord>(epoch.head(offset));
    return file != nullptr ? !file->has(kIgnored) : epoch.head(offset).type != RecordType::kNote;
  });
}

// Whether the epoch describes the directory in which the job resumes. A copy of the job's directory
// must not be rolled back with the journal of the original.
bool describes_directory(const Epoch& epoch, const JobContext& context) {
  const String directory = epoch.note(NoteKind::kJobDirectory);
  return !status_of(directory).ok() || real_path(directory) == real_path(context.directory) ||
         (is_within(epoch.note(NoteKind::kEpochDirectory), directory) &&
          is_within(real_path(epoch.directory()), real_path(context.directory)));
}

bool can_write_in(Text directory) {
  return sys(SYS_access, nearest_existing(directory).c_str(), W_OK) == 0;
}

// Looks for the image's epoch beside the image and at its saved path, and follows its successors.
class JournalSearch {
 public:
  explicit JournalSearch(const RestoreContext& restore_context)
      : restore_context_(restore_context),
        context_(restore_context.context),
        saved_(restore_context.snapshot.context.journal),
        // The job has gone on after an older image, even after that of an eviction.
        evicted_(saved_files_of(restore_context.snapshot).journal.evicted &&
                 restore_context.newer_images.empty()) {}

  FoundJournal run() {
    if (!saved_.empty()) find_epochs();
    if (!found_.epochs.empty()) found_.next_epoch = found_.epochs[0].directory();
    if (found_.next_epoch.empty() || !found_.epoch_in_use.empty() ||
        !can_write_in(found_.next_epoch))
      found_.next_epoch = new_epoch_directory(context_.image);
    // The runtime in an image of format version 1 cannot keep a journal.
    if (context_.settings.no_journal || restore_context_.image.format_version() == 1)
      found_.next_epoch.clear();
    return std::move(found_);
  }

 private:
  void find_epochs() {
    const Vector<String>& newer = restore_context_.newer_images;
    String image =
        absolute_path(newer.empty() ? restore_context_.image.path() : newer[0]).value_or({});
    if (context_.part.index != 0)
      image = journal_name_of_part(directory_name(image), context_.part.index);
    const String beside = cat(directory_of(image), '/', base_name(saved_));
    found_.next_epoch = found_.own_epoch = beside;
    found_.coverage = evicted_ ? JournalCoverage::kEvicted : JournalCoverage::kNone;
    look_for_later_run(String(directory_name(beside)));
    look_for_later_run(String(directory_name(saved_)));

    Result<Epoch> first = Epoch::read(beside);
    if (!first.ok() && first.error().code == ENOENT) first = Epoch::read(saved_);
    if (!first.ok()) return explain_absence(first.error());
    const bool is_beside = real_path(first->directory()) == real_path(beside);
    if (!describes_directory(*first, context_)) {
      const bool is_needed = has_changes(*first) || is_in_use(first->directory());
      if (is_needed && is_beside) found_.next_epoch.clear();
      if (!evicted_) {
        warn(cat("the image's journal is of the files in ",
                 quote(first->note(NoteKind::kJobDirectory))));
      }
      return;
    }
    if (!is_beside && !evicted_) {
      found_.warnings.push_back(
          cat("the image has been copied or moved away from its journal; using the one in ",
              quote(directory_name(saved_))));
    }
    found_.own_epoch = first->directory();
    follow_chain(std::move(*first));
  }

  // Whether the job has saved a later image than the one being resumed. An eviction leaves no
  // journal, so its image is the only sign that the job ran on.
  bool has_later_image() const {
    const Snapshot& own = restore_context_.snapshot;
    if (real_path(own.context.image) == real_path(restore_context_.image.path())) return false;
    const Result<ImageReader> image = ImageReader::open(own.context.image);
    const Snapshot other = image.ok() ? read_snapshot(*image).value_or({}) : Snapshot();
    return other.context.origin.id == own.context.origin.id &&
           other.context.directory == context_.directory && other.host.realtime > own.host.realtime;
  }

  void explain_absence(const Error& error) {
    if (error.code != ENOENT) {
      found_.refusal = error.message;
    } else if (has_later_epoch_ || has_later_image()) {
      warn("the job has saved a later image than this one, and has a journal only from then on");
    } else if (!evicted_) {
      warn(cat("the image's journal ", quote(directory_name(found_.next_epoch)), " is missing"));
    }
  }

  void follow_chain(Epoch first) {
    Vector<Epoch> chain;
    chain.push_back(std::move(first));
    while (chain.size() < kMaxEpochs) {
      const String next = chain.back().successor();
      if (!next.empty()) look_for_later_run(String(directory_name(next)));
      if ((chain.back().header().flags & kSuperseded) != 0) return warn(kSupersededMessage);
      if (next.empty()) break;
      Result<Epoch> epoch = Epoch::read(next);
      const bool is_missing = !epoch.ok() && epoch.error().code == ENOENT;
      if (is_missing && chain.back().has(kEndsInEviction)) break;
      if (is_missing) return warn(kSupersededMessage);
      if (!epoch.ok()) {
        found_.refusal = epoch.error().message;
        return;
      }
      if (!describes_directory(*epoch, context_))
        return warn(cat("the job has gone on in ", quote(epoch->note(NoteKind::kJobDirectory))));
      chain.push_back(std::move(*epoch));
    }
    found_.coverage = JournalCoverage::kComplete;
    found_.epochs = std::move(chain);
    for (const Epoch& epoch : found_.epochs) note_gaps(epoch);
  }

  void note_gaps(const Epoch& epoch) {
    const String name = quote(epoch.directory());
    if (epoch.is_damaged() && epoch.is_from_this_boot()) {
      found_.refusal = cat("the journal ", name, " is damaged");
    } else if (epoch.is_damaged()) {
      found_.warnings.push_back(cat("the last records of the journal ", name, " did not reach the ",
                                    "disk, so a file that the job created just then may stay"));
    }
    if ((epoch.header().flags & kOverflowed) != 0) {
      found_.refusal =
          cat("the job has changed more files than its journal ", name, " had room for");
    }
    for (const String& program : epoch.notes(NoteKind::kUnobservedProgram)) {
      found_.coverage = JournalCoverage::kPartial;
      found_.warnings.push_back(cat(
          "since its checkpoint the job has run ", quote(program), ", whose changes to files ",
          "ckpt cannot see. They stay, except in files that the job had open or that --own names"));
    }
  }

  // Whether the epoch is of a run on another node, whose claim this run now has. NFSv3 keeps the
  // locks of a dead node, so that epoch may seem to be in use for ever. The epoch's shared patterns
  // include the image that its run saved to.
  bool has_lost_claim(const Epoch& epoch) const {
    return (context_.claim != 0 || context_.part.index != 0) &&
           epoch.header().facts.supervisor != 0 && !epoch.is_from_this_boot() &&
           std::ranges::count(epoch.notes(NoteKind::kSharedPattern), real_path(context_.image)) !=
               0;
  }

  void look_for_later_run(const String& journal) {
    if (std::ranges::count(searched_, journal) != 0) return;
    searched_.push_back(journal);
    for (const String& directory : list_epochs(journal)) {
      const Result<Epoch> epoch = Epoch::read(directory);
      if (!epoch.ok() || epoch->header().facts.job != context_.origin.id ||
          !describes_directory(*epoch, context_))
        continue;
      has_later_epoch_ |= base_name(directory) != base_name(saved_) &&
                          epoch->header().facts.started > restore_context_.snapshot.host.realtime;
      if (!has_lost_claim(*epoch) && is_in_use(directory)) found_.epoch_in_use = directory;
    }
  }

  void warn(Text cause) {
    found_.coverage = JournalCoverage::kNone;
    found_.warnings.push_back(cat(cause, kMissingJournalEffect));
  }

  const RestoreContext& restore_context_;
  const JobContext& context_;
  const String& saved_;
  bool evicted_;
  bool has_later_epoch_ = false;
  Vector<String> searched_;
  FoundJournal found_;
};

bool would_change_files(const RestoreContext& restore_context, const FoundJournal& journal) {
  return journal.epochs.empty() || std::ranges::any_of(journal.epochs, has_changes) ||
         std::ranges::any_of(saved_files_of(restore_context.snapshot).files,
                             [](const SavedFile& file) { return file.role == FileRole::kOwn; });
}

}  // namespace

FoundJournal find_journal(const RestoreContext& restore_context) {
  FoundJournal journal = JournalSearch(restore_context).run();
  const Vector<PlannedChange> plan = plan_changes(restore_context, journal);
  journal.shared_databases = find_shared_databases(restore_context, journal, plan);
  for (const PlannedChange& change : plan) {
    if (is_in_shared_database(journal, change.path)) continue;
    if (change.action == PlannedChange::kLeave || change.action == PlannedChange::kRemove) continue;
    journal.undone_paths.push_back(change.path);
    if (change.inode != 0) journal.undone_inodes.push_back(change.inode);
  }
  std::ranges::sort(journal.undone_paths);
  std::ranges::sort(journal.undone_inodes);
  return journal;
}

Relocation relocation_of(const Epoch& epoch, const JobContext& context) {
  return {epoch.note(NoteKind::kJobDirectory), context.directory,
          epoch.note(NoteKind::kTemporaryDirectory), context.temporary_directory};
}

Status wait_for_earlier_run(const RestoreContext& restore_context, const FoundJournal& journal) {
  if (journal.epoch_in_use.empty()) return {};
  const bool is_harmless = !would_change_files(restore_context, journal);
  const Result<Epoch> epoch = Epoch::read(journal.epoch_in_use);
  const uint64_t supervisor = epoch.ok() ? epoch->header().facts.supervisor : 0;
  const bool is_dying = !is_harmless && supervisor != 0 && epoch->is_from_this_boot() &&
                        !Channel::connect(supervisor).ok();
  const int64_t deadline = monotonic_now() + (is_dying ? kWaitForDying : kWaitForRunning);
  while (is_in_use(journal.epoch_in_use)) {
    if (monotonic_now() < deadline) {
      sleep_for(2 * kMillisecond);
    } else if (is_harmless) {
      return {};
    } else {
      return Error{
          .message =
              cat("the job in ", quote(restore_context.image.path()), " is still ",
                  "running, and resuming it again would take its files back in time; wait for ",
                  "it or end all its processes, or resume in a copy of its directory with --here"),
          .code = EWOULDBLOCK};
    }
  }
  return {};
}

bool wait_for_dying_part(const FoundJournal& journal) {
  if (journal.epochs.empty() || !journal.epoch_in_use.empty()) return false;
  const String& directory = journal.epochs.back().directory();
  if (!is_in_use(directory)) return false;
  const int64_t deadline = monotonic_now() + kWaitForDying;
  while (is_in_use(directory) && monotonic_now() < deadline) sleep_for(20 * kMillisecond);
  return true;
}

}  // namespace cr
