#include "ckpt/state/files/common/epoch_start.h"

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/state/paths/glob.h"
#include "ckpt/state/paths/ownership.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/log.h"

namespace cr {

using namespace journal;

NewEpoch describe_epoch(const JobContext& context, const SavedFiles& saved,
                        const Relocation& locate) {
  const JournalState& before = saved.journal;
  NewEpoch epoch{.directory = context.journal,
                 .facts = {.capacity = before.capacity != 0 ? before.capacity : choose_capacity(),
                           .job = context.origin.id,
                           .supervisor = context.supervisor,
                           .tag = before.tag % UINT16_MAX + 1,
                           .run = context.restart_count},
                 .spans_nodes = context.spans_nodes(),
                 .min_size = before.log_size,
                 .settings = {{NoteKind::kJobDirectory, context.directory},
                              {NoteKind::kTemporaryDirectory, context.temporary_directory}}};
  for (const String& pattern : context.settings.shared) {
    epoch.settings.push_back(
        {NoteKind::kSharedPattern, Glob(pattern, context.directory).encoded()});
  }
  const String journal = directory_of(context.image);
  for (const String& path :
       {context.image, journal, displaced_directory(context.image),
        records_directory_of(context.image), context.journal.empty() ? journal : context.journal}) {
    epoch.settings.push_back({NoteKind::kSharedPattern, real_path(path)});
  }
  if (const String& head = context.head_image(); context.spans_nodes()) {
    for (const String& path : {head, journal::directory_of(head), displaced_directory(head),
                               records_directory_of(head), parts_directory_of(head)})
      epoch.settings.push_back({NoteKind::kSharedPattern, real_path(path)});
  }
  for (const TemporaryEntry& entry : saved.temporary_entries) {
    epoch.notes.push_back({NoteKind::kTemporaryFile, locate(entry.path)});
  }
  for (const String& directory : saved.temporary_directories) {
    epoch.notes.push_back({NoteKind::kProgramTemporaryDirectory, locate(directory)});
  }
  // The journal ignores the inherited stdout and stderr, because the scheduler and ckpt itself
  // write there too.
  for (const InheritedFile& stream : context.inherited.files) {
    if (stream.number != 1 && stream.number != 2) continue;
    KnownFile& known = epoch.files.emplace_back(KnownFile{.path = "-", .flags = kIgnored});
    known.status.st_dev = stream.device;
    known.status.st_ino = stream.inode;
  }
  return epoch;
}

void add_mapped_files(NewEpoch& epoch, const SavedFiles& saved, const Relocation& locate) {
  for (const SavedFile& file : saved.files) {
    if (!file.mapped_for_writing || file.role != FileRole::kOwn) continue;
    const String path = locate(file.path);
    const Result<FileStatus> status = status_of(path);
    const uint32_t flags = kWritten | kWrittenInPlace | kWritableWithoutCalls;
    if (status.ok())
      epoch.files.push_back({*status, path, file.carried ? flags | kInImage : flags});
  }
}

void add_predecessor(NewEpoch& epoch, const Epoch& predecessor) {
  epoch.settings.push_back({NoteKind::kPredecessor, predecessor.directory()});
  if (!predecessor.has(kLinksNamedFile)) return;
  const auto note_link = [&](const String& link) {
    const FileStatus status = status_of(link, AT_SYMLINK_NOFOLLOW).value_or({});
    if (status.st_nlink > 1)
      epoch.notes.push_back({NoteKind::kEarlierLink, cat(status.st_ino, ' ', link)});
  };
  for (const String& note : predecessor.notes(NoteKind::kEarlierLink))
    note_link(String(Text(note).substr(note.find(' ') + 1)));
  for (const FileRecord* file : predecessor.all<FileRecord>()) {
    if (file->has(kLinked)) note_link(predecessor.find_link(*file));
  }
}

static Pages create_or_warn(const NewEpoch& epoch) {
  Result<Pages> log = create_epoch(epoch);
  if (log.ok()) return std::move(*log);
  remove_epoch(epoch.directory);
  log_warning("the job runs without a journal (", log.error().message,
              "). After a crash only the files that it has open go back in time, and its ",
              "temporary files do not travel; put the image elsewhere with --image");
  return {};
}

bool start_first_epoch(const JobContext& context) {
  NewEpoch epoch = describe_epoch(context, {}, {});
  epoch.facts.keeps_old_data = context.settings.is_trial ? 1 : 0;
  return create_or_warn(epoch).size() != 0;
}

// The epochs of older images know the job's files by the inode numbers from before this restart.
static void add_earlier_inodes(NewEpoch& epoch, const SavedFiles& saved, const Relocation& locate,
                               Vector<InodeChange> changes) {
  for (const SavedFile& file : saved.files) {
    if (!file.has_name() || !file.carried) continue;
    const Result<FileStatus> status = status_of(locate(file.path));
    if (status.ok() && status->st_ino != file.fingerprint.inode)
      changes.push_back({file.fingerprint.inode, status->st_ino});
  }
  for (const InodeChange& change : changes)
    epoch.notes.push_back({NoteKind::kEarlierInode, cat(change.earlier, ' ', change.later)});
}

void start_epoch_of_resumed_job(const SavedFiles& saved, const RestoreContext& restore_context,
                                const FoundJournal& found, Vector<InodeChange> recreated) {
  const JobContext& context = restore_context.context;
  std::optional<Epoch> predecessor;
  if (!found.own_epoch.empty() && found.epoch_in_use.empty())
    predecessor = find_predecessor(found.own_epoch);
  bool continues_journal = false;
  if (context.journal.empty()) {
    // This run keeps no journal, so remove the image's epoch. If it stayed empty, the next restart
    // would conclude that the job has changed nothing.
    if (!found.epochs.empty() && found.epoch_in_use.empty())
      remove_epoch(found.epochs[0].directory());
  } else {
    NewEpoch epoch = describe_epoch(context, saved, restore_context.relocation());
    epoch.facts.keeps_old_data = found.next_epoch == context.journal ? 1 : 0;
    add_mapped_files(epoch, saved, restore_context.relocation());
    if (epoch.facts.keeps_old_data == 0 && !restore_context.snapshot.context.journal.empty())
      log_info("the job's changes to files are in no journal until its next checkpoint");
    continues_journal = predecessor && context.journal == found.own_epoch;
    if (continues_journal) {
      // The save may have been killed just after its commit.
      if (!predecessor->has(kClosed))
        ignore(predecessor->set_header_flags(predecessor->header().flags | kClosed));
      add_predecessor(epoch, *predecessor);
      add_earlier_inodes(epoch, saved, restore_context.relocation(), std::move(recreated));
    }
    // Keep the log mapped. That shows other restarts that the job is running, even before its own
    // processes have mapped the log.
    continues_journal &= !create_or_warn(epoch).release().empty();
  }
  // An older image must not take its journal for complete if this run's changes are not in it.
  if (predecessor && !continues_journal)
    ignore(predecessor->set_header_flags(predecessor->header().flags | kSuperseded));
}

}  // namespace cr
