// Saves and restores System V shared memory. Each segment is stored once, however many processes
// have attached it.
#include <sys/mman.h>
#include <sys/shm.h>

#include <algorithm>

#include "ckpt/base/function_ref.h"
#include "ckpt/state/ipc/system_v.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

constexpr IpcType kType = IpcType::kMemory;

struct Segment {
  IpcObject object;
  ContentId content = kNoContent;
  // If the segment is marked for removal, the id of a process that has it attached.
  int remover = 0;

  template <class V>
  void fields(V& v) {
    v(1, "object", object);
    v(2, "content", content);
    v(3, "remover", remover);
  }
};

// A segment's old and new id. Ids change only when a single process restarts without a namespace,
// so a global table is enough.
struct Renumbering {
  int from;
  int to;
};
std::span<Renumbering> renumbered;

int present_id(const RestoreContext& restore_context, int saved_id) {
  if (restore_context.keep_ids) return saved_id;
  const auto found = std::ranges::find(renumbered, saved_id, &Renumbering::from);
  return found == renumbered.end() ? -1 : found->to;
}

Result<Range> attach(int id, int flags) {
  shmid_ds status{};
  CR_TRY(check(sys(SYS_shmctl, id, IPC_STAT, &status), "cannot find ",
               describe_ipc_object(kType, id)));
  const long start = sys(SYS_shmat, id, 0, flags);
  CR_TRY(check(start, "cannot attach ", describe_ipc_object(kType, id)));
  return Range{static_cast<uint64_t>(start), start + round_up(status.shm_segsz, kPageSize)};
}

// Returns the bytes that a segment has in memory and in swap, from the last two columns of its line
// in /proc/sysvipc/shm.
std::optional<uint64_t> bytes_in_use(Text table, int id) {
  while (!table.empty()) {
    Text line = take_until(table, '\n');
    take_word(line);
    if (parse_signed(take_word(line)) != id) continue;
    for (int skipped = 0; skipped < 12; skipped++) take_word(line);
    const auto resident = parse_unsigned(take_word(line));
    const auto swapped = parse_unsigned(take_word(line));
    if (resident && swapped) return *resident + *swapped;
  }
  return {};
}

// Returns the ranges that hold data, because reading an untouched page would allocate it. mincore()
// misses swapped and huge pages, so its answer is used only if the total equals `in_use`.
Vector<Range> touched_extents(Range memory, std::optional<uint64_t> in_use) {
  Bytes resident(memory.size() / kPageSize);
  Vector<Range> extents;
  uint64_t found = 0;
  sys(SYS_mincore, memory.start, memory.size(), resident.data());
  for (size_t page = 0; page < resident.size(); page++) {
    if ((resident[page] & 1) == 0) continue;
    append_range(extents, {page * kPageSize, (page + 1) * kPageSize});
    found += kPageSize;
  }
  return found == in_use ? extents : Vector<Range>{{0, memory.size()}};
}

// Sets `remover` in each segment that is marked for removal, and fails if a mapping's segment is
// not among `segments`.
Status find_attachers(const Snapshot& snapshot, Vector<Segment>& segments) {
  for (const Process& process : snapshot.processes) {
    for (const Mapping& mapping : process.mappings) {
      if (mapping.backing != Backing::kSystemV) continue;
      const auto id = static_cast<int>(mapping.inode);
      const auto found = std::ranges::lower_bound(
          segments, id, {}, [](const Segment& segment) { return segment.object.id; });
      if (found == segments.end() || found->object.id != id) {
        return failure("cannot read ", describe_ipc_object(kType, id), ", which ",
                       quote(process.name), " has attached; give its user read permission");
      }
      if ((found->object.mode & SHM_DEST) != 0) found->remover = process.pid;
    }
  }
  return {};
}

Status fill(const Segment& segment, int id, const ImageReader& image) {
  CR_ASSIGN(const Range memory, attach(id, 0));
  const AtScopeExit detach([&] { sys(SYS_shmdt, memory.start); });
  // A segment that the last run left behind may hold later data where the image has holes.
  CR_TRY(check(sys(SYS_madvise, memory.start, memory.size(), MADV_REMOVE), "cannot clear ",
               describe_ipc_object(kType, id)));
  for (const Range extent : image.extents(segment.content)) {
    CR_TRY(image.read(segment.content, extent.start,
                      {pointer_to(memory.start + extent.start), extent.size()}));
  }
  return {};
}

struct Segments : WithoutFiles {
  using Record = ListRecord<Segment, "segments">;

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> /*files*/) {
    Record record;
    for (const IpcObject& object : find_ipc_objects(capture, kType)) {
      record.items.push_back({object});
    }
    CR_TRY(find_attachers(capture.snapshot, record.items));
    // Drop the segments that are marked for removal and that only other programs have attached.
    std::erase_if(record.items, [](const Segment& segment) {
      return (segment.object.mode & SHM_DEST) != 0 && segment.remover == 0;
    });
    if (record.items.empty()) return record;

    // Attach each segment here, since the job's mappings may cover only part of it or none.
    const String table = read_file("/proc/sysvipc/shm").value_or({});
    Vector<uint64_t> attached;
    const AtScopeExit detach([&] {
      for (const uint64_t start : attached) sys(SYS_shmdt, start);
    });
    for (Segment& segment : record.items) {
      CR_ASSIGN(const Range memory, attach(segment.object.id, SHM_RDONLY));
      attached.push_back(memory.start);
      segment.content = capture.image.add(
          ContentSource{.size = memory.size(),
                        .extents = touched_extents(memory, bytes_in_use(table, segment.object.id)),
                        .base = memory.start});
    }
    CR_TRY(capture.image.flush());
    return record;
  }

  static Status check(const Record& record, const RestoreContext& restore_context) {
    const ImageReader& image = restore_context.image;
    for (const Segment& segment : record.items) {
      if (segment.content == kNoContent || segment.content > image.content_count() ||
          image.info(segment.content).size != round_up(segment.object.size, kPageSize)) {
        return failure("the image is damaged: ", describe_ipc_object(kType, segment.object.id),
                       " has the wrong content");
      }
      // One process can do with a new id, but those of a tree tell each other the ids.
      if (restore_context.cycles_pids) CR_TRY(check_ipc_id(kType, segment.object, restore_context));
    }
    return {};
  }

  static Status restore(const Record& record, ReopenedFiles& reopened) {
    const RestoreContext& restore_context = reopened.restore_context;
    CR_ASSIGN(const Vector<int> ids, make_ipc_objects_of(kType, record.items, restore_context));
    renumbered = {Allocator<Renumbering>().allocate(ids.size()), ids.size()};
    for (size_t i = 0; i < ids.size(); i++) {
      const Segment& segment = record.items[i];
      renumbered[i] = {segment.object.id, ids[i]};
      CR_TRY(fill(segment, ids[i], restore_context.image));
      if (ids[i] != segment.object.id && segment.remover == 0) {
        log_warning(describe_ipc_object(kType, segment.object.id), " is now ", ids[i],
                    "; --ids keep would give it its id back");
      }
    }
    return {};
  }

  // Marks segments for removal again. This waits until an attachment keeps the segment alive. Other
  // processes can still attach it by id afterwards.
  static Status finish(const Record& record, const RestoreContext& restore_context,
                       const Process& process) {
    for (const Segment& segment : record.items) {
      if (segment.remover != process.pid) continue;
      sys(SYS_shmctl, present_id(restore_context, segment.object.id), IPC_RMID, nullptr);
    }
    return {};
  }
};

}  // namespace

extern const Kind kSegmentsKind = make_kind<Segments>(kSegmentsKindId, "System V memory");

ContentId saved_segment_content(const Snapshot& snapshot, const Mapping& mapping) {
  const auto record = find_kind_record<Segments::Record>(snapshot, kSegmentsKindId);
  for (const Segment& segment : record.items) {
    if (segment.object.id == static_cast<int>(mapping.inode)) return segment.content;
  }
  return kNoContent;
}

Status attach_system_v(const RestoreContext& restore_context, const Mapping& mapping,
                       uint64_t address) {
  const int id = present_id(restore_context, static_cast<int>(mapping.inode));
  const bool writable = mapping.has(kMayWrite) || (mapping.protection & PROT_WRITE) != 0;
  CR_ASSIGN(const Range whole, attach(id, writable ? 0 : SHM_RDONLY));
  const AtScopeExit drop_the_rest([&] { sys(SYS_munmap, whole.start, whole.size()); });
  const uint64_t size = mapping.range.size();
  if (!Range{0, whole.size()}.contains(Range{mapping.offset, mapping.offset + size})) {
    return failure("the image is damaged: a mapping lies outside ", describe_ipc_object(kType, id));
  }
  CR_TRY(check(sys(SYS_mremap, whole.start + mapping.offset, size, size,
                   MREMAP_MAYMOVE | MREMAP_FIXED, address),
               "cannot move ", describe_ipc_object(kType, id), " into place"));
  return check(sys(SYS_mprotect, address, size, mapping.protection), "cannot protect ",
               describe_ipc_object(kType, id));
}

}  // namespace cr
