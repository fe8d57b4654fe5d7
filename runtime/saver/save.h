// One save of the job, as five phases that the caller runs in order: stop, capture, write, prepare
// and commit. The caller may wait between any two. Until commit() the previous image counts, and a
// Save that is dropped earlier leaves that image as it was. If the job spans nodes, each part
// has a Save, and the phases meet at barriers; see docs/nodes.md.
#pragma once

#include "ckpt/image/write/writer.h"
#include "ckpt/protocol/agent_link.h"
#include "ckpt/state/snapshot/run_state.h"
#include "runtime/files/journal_mapping.h"
#include "runtime/member/deferred_flags.h"
#include "runtime/saver/member_state.h"

namespace cr {

// What the leader gives its saver.
struct SaverArgs {
  const RunState& state;
  int64_t stop_timeout;  // In nanoseconds; see stop_tree().
  int leader_channel;    // The saver's end of its channel to the leader.
  // The descriptor to which the leader writes ckpt's messages.
  int leaders_log;
  DeferredFlags& deferred_flags;
};

// The Error::code with which write() asks for the save to be repeated, this time reading the
// mappings' flags while the job is stopped; see deferred_flags.h. The value is not an errno.
inline constexpr int kFlagsNeededInPause = -1;

// For a child of the leader: whether the leader has ended.
bool has_job_ended();

class Save {
 public:
  // The leader has stopped its own threads already.
  Save(const SaverArgs& args, const CheckpointRequest& request);

  // Stops every other process of the job. A part first waits until all parts have begun.
  Status stop();
  // Whether the job exits after the save. Until stop(), another part may still ask for that.
  bool evicts() const { return plan_.evicts; }
  // Records everything that a fork would not preserve: all but private memory.
  Status capture();
  // Writes private memory and the job's Snapshot into the new image.
  Status write();
  // Syncs the job's files and the new image.
  Status prepare();
  // Makes the new image the one that a restart uses.
  Result<WriteTotals> commit();

  // May follow capture(). Forks each process of the job, so that the job can run on while its
  // memory is written. As fork() does, this returns 0 in the background writer, which goes on with
  // write(), and the writer's id in the caller. Returns nullopt if the job must stay stopped,
  // because a fork has failed or can_fork_memory() rules it out.
  std::optional<int> fork_writer();
  // After commit(), this frees the image that was replaced. Before commit(), it removes what has
  // been written of the new image.
  void close_image() { image_.reset(); }

  // Makes the save fail in the other parts too, if the job spans nodes.
  void abort_other_parts(const Error& error) const;

  // Ends the job's other processes after an eviction. They must not take another step, since the
  // image has them as they are now.
  void kill_other_members() const;
  // Sends the result to each stopped process, which then continues to run.
  void release_members(AttemptResult result) const;

 private:
  Status capture_shared_state(MemberStates states);
  bool can_fork_memory();
  Status limit_image_buffers(uint64_t resident);
  Status complete_deferred_flags();
  Status check_memories_exist() const;
  bool is_head() const { return context_.part.index == 0; }
  Status collect_other_parts();
  Result<WriteTotals> commit_part();
  Status forbid_running_on() const;

  const SaverArgs& args_;
  const JobContext& context_;
  bool is_invitation_;
  SavePlan plan_;
  std::optional<AgentLink> agent_;  // Set if the job spans nodes.
  SavedPart part_;
  bool is_in_writer_ = false;
  DescriptorStore store_;
  MemoryBudget budget_;
  Vector<TreeMember> members_;
  Snapshot snapshot_;
  Vector<MemberMemory> memories_;  // In the order of members_.
  Vector<StoredFd> files_to_sync_;
  Vector<StoredFd> file_systems_to_sync_;
  const journal::Log log_ = current_log();
  std::optional<ImageWriter> image_;
};

}  // namespace cr
