#include "runtime/saver/member_state.h"

#include <algorithm>

#include "runtime/saver/isolation_check.h"

namespace cr {
namespace {

Result<MemoryHandles> take_memory(Message& message) {
  if (message.descriptors.size() != 2) return failure("a process did not hand over its memory");
  return MemoryHandles{std::move(message.descriptors[0]), std::move(message.descriptors[1])};
}

Result<Vector<LiveDescriptor>> collect_descriptors(const TreeMember& member) {
  Vector<LiveDescriptor> descriptors;
  for (;;) {
    CR_TRY(member.channel.send(kNextDescriptors));
    CR_ASSIGN(Message message, member.expect(kDescriptors));
    CR_ASSIGN(const DescriptorBatch batch, decode<DescriptorBatch>(message.body));
    if (batch.descriptors.empty()) return descriptors;
    message.descriptors.resize(batch.descriptors.size());
    for (size_t i = 0; i < batch.descriptors.size(); i++) {
      const Descriptor& descriptor = batch.descriptors[i];
      descriptors.push_back(
          {descriptor.number, descriptor.close_on_exec, std::move(message.descriptors[i])});
    }
  }
}

Result<int> ask_parent_for_status(const TreeMember& zombie, std::span<const TreeMember> members) {
  const auto parent = std::find_if(members.begin(), members.end(), [&](const TreeMember& member) {
    return member.pid == zombie.stat.parent;
  });
  if (parent == members.end())
    return transient_failure("the parent of process ", zombie.pid, " was killed");
  CR_TRY(parent->channel.send(kAskChildStatus, encode(ChildStatus{zombie.pid})));
  CR_ASSIGN(const Message answer, parent->expect(kChildStatus));
  CR_ASSIGN(const ChildStatus end, decode<ChildStatus>(answer.body));
  return end.wait_status;
}

// `outside` is a process in the session and group that the job was started in.
void fill_in_tree_position(Process& process, const TreeMember& member, bool is_leader, int keeper,
                           const ProcessStat& outside) {
  const ProcessStat& stat = member.stat;
  process.pid = member.pid;
  process.name = stat.name;
  process.parent = is_leader || stat.parent == keeper ? 0 : stat.parent;
  process.group = stat.group == outside.group ? 0 : stat.group;
  process.session = stat.session == outside.session ? 0 : stat.session;
  process.terminal = stat.terminal;
  process.zombie = member.is_zombie();
  if (process.parent != 0) process.exit_signal = stat.exit_signal;
  process.stopped = must_stop_again(member);
}

// A refusal is worth a retry if it names a child, which may end soon, or if the job has seccomp
// filters, which a new thread may not have recorded yet. Any other refusal of the leader is final.
Status check_members_isolation(std::span<Process> processes, int keeper,
                               const Inheritance& inherited) {
  CR_ASSIGN(const Isolation given, find_given_isolation(keeper, inherited));
  for (Process& process : processes) {
    if (process.zombie) continue;
    Status checked = check_isolation(process, given);
    if (checked.ok()) continue;
    checked.error().transient =
        &process != processes.data() || std::ranges::any_of(process.threads, [](const Thread& t) {
          return t.seccomp_filters != 0;
        });
    return checked;
  }
  return {};
}

}  // namespace

Result<MemberStates> collect_member_state(std::span<const TreeMember> members, int keeper,
                                          const Inheritance& inherited) {
  CR_ASSIGN(const ProcessStat outside, keeper != 0 ? read_stat(keeper) : members[0].stat);
  const Bytes question = encode(inherited);
  // The leader goes first and alone. It lists the memory that it shares with the saver, so the
  // saver must not allocate meanwhile. The other members then work in parallel.
  CR_TRY(members[0].channel.send(kDescribe, question));
  CR_TRY(members[0].await_answer());
  for (const TreeMember& member : members.subspan(1)) {
    if (!member.is_zombie()) CR_TRY(member.channel.send(kDescribe, question));
  }
  MemberStates states;
  for (const TreeMember& member : members) {
    Process& process = states.processes.emplace_back();
    LiveProcess& live = states.live.emplace_back();
    Fd& pagemap = states.pagemaps.emplace_back();
    if (member.is_zombie()) {
      CR_ASSIGN(process.wait_status, ask_parent_for_status(member, members));
    } else {
      CR_ASSIGN(Message message, member.expect(kDescription));
      CR_ASSIGN(process, decode<Process>(message.body));
      CR_ASSIGN(MemoryHandles handles, take_memory(message));
      CR_ASSIGN(live.descriptors, collect_descriptors(member));
      live.proc = cat("/proc/", member.pid, "/task/", process.threads[0].tid);
      live.memory = std::move(handles.memory);
      pagemap = std::move(handles.pagemap);
    }
    fill_in_tree_position(process, member, &member == members.data(), keeper, outside);
  }
  CR_TRY(check_members_isolation(states.processes, keeper, inherited));
  return states;
}

Result<Vector<MemoryHandles>> fork_members_memory(std::span<const TreeMember> members) {
  for (const TreeMember& member : members.subspan(1)) {
    if (!member.is_zombie()) CR_TRY(member.channel.send(kForkMemory));
  }
  // Every answer is read, even after a failure, so that the save can go on in the foreground.
  Vector<MemoryHandles> forks(members.size());
  Status status;
  for (size_t i = 1; i < members.size(); i++) {
    if (members[i].is_zombie()) continue;
    Result<Message> message = members[i].expect(kMemory);
    Result<MemoryHandles> handles = message.ok() ? take_memory(*message) : message.error();
    if (handles.ok()) {
      forks[i] = std::move(*handles);
    } else {
      status = handles.error();
    }
  }
  CR_TRY(status);
  return forks;
}

}  // namespace cr
