#include "runtime/saver/member_state.h"

#include <linux/kcmp.h>

#include <algorithm>

#include "ckpt/proc/maps.h"
#include "ckpt/sys/forced.h"
#include "runtime/saver/isolation_check.h"

namespace cr {
namespace {

// How many members describe themselves at once. Each takes memory and descriptors meanwhile.
constexpr size_t kMembersAtOnce = 8;
// What a member's Process record takes at its peak, and what the save keeps of it to the end.
constexpr uint64_t kMemoryPerProcessRecord = 64 * kKiB;
constexpr uint64_t kMemoryPerMapping = 300;

Result<MemberMemory> take_memory(Message& message, DescriptorStore& store) {
  if (message.descriptors.size() != 2) return failure("a process did not hand over its memory");
  CR_ASSIGN(StoredFd memory, store.add(std::move(message.descriptors[0])));
  CR_ASSIGN(StoredFd pagemap, store.add(std::move(message.descriptors[1])));
  return MemberMemory{std::move(memory), std::move(pagemap)};
}

// Returns the duplicate that the saver has already, if one of `relatives` has the same open file
// description under the same number, as it does after a fork.
FdRef find_duplicate(int number, int fd, std::span<const LiveProcess* const> relatives) {
  const int self = own_tid();
  for (const LiveProcess* relative : relatives) {
    const auto same =
        std::ranges::lower_bound(relative->descriptors, number, {}, &LiveDescriptor::number);
    if (same != relative->descriptors.end() && same->number == number && !forced("no-kcmp") &&
        sys(SYS_kcmp, self, self, KCMP_FILE, fd, same->duplicate) == 0)
      return same->duplicate;
  }
  return {};
}

// The code for sockets works on many at once, so they stay in the saver's own table.
Result<StoredFd> keep_duplicate(Fd fd, DescriptorStore& store) {
  const bool is_socket = S_ISSOCK(status_of(fd.get()).value_or({}).st_mode);
  return is_socket ? StoredFd(std::move(fd)) : store.add(std::move(fd));
}

Result<Vector<LiveDescriptor>> collect_descriptors(const TreeMember& member,
                                                   std::span<const LiveProcess* const> relatives,
                                                   DescriptorStore& store,
                                                   Vector<StoredFd>& owned) {
  Vector<LiveDescriptor> descriptors;
  for (const auto most = static_cast<uint8_t>(descriptor_batch_size());;) {
    CR_TRY(member.channel.send(kNextDescriptors, {&most, 1}));
    CR_ASSIGN(Message message, member.expect(kDescriptors));
    CR_ASSIGN(const DescriptorBatch batch, decode<DescriptorBatch>(message.body));
    if (batch.descriptors.empty()) break;
    message.descriptors.resize(batch.descriptors.size());
    for (size_t i = 0; i < batch.descriptors.size(); i++) {
      const Descriptor& descriptor = batch.descriptors[i];
      FdRef duplicate = find_duplicate(descriptor.number, message.descriptors[i].get(), relatives);
      if (!duplicate.valid()) {
        CR_ASSIGN(owned.emplace_back(), keep_duplicate(std::move(message.descriptors[i]), store));
        duplicate = owned.back().get();
      }
      descriptors.push_back(
          {descriptor.number, descriptor.close_on_exec, duplicate, batch.are_set_aside});
    }
  }
  std::ranges::sort(descriptors, {}, &LiveDescriptor::number);
  return descriptors;
}

// The parent and the previous member of the member at `index`, which have been described already.
Vector<const LiveProcess*> relatives_of(size_t index, std::span<const TreeMember> members,
                                        std::span<const LiveProcess> described) {
  if (index == 0) return {};
  const auto parent = std::ranges::find(members, members[index].stat.parent, &TreeMember::pid);
  const size_t earlier = std::min<size_t>(parent - members.begin(), index - 1);
  return {&described[earlier], &described[index - 1]};
}

Status ask_to_describe(const TreeMember& member, ByteView question, MemoryBudget& budget) {
  if (member.is_zombie()) return {};
  const size_t mappings =
      budget.is_ample() ? 0 : count_mappings(cat("/proc/", member.pid, "/maps"));
  budget.add_mappings(mappings);
  CR_TRY(budget.spend(kMemoryPerProcessRecord + mappings * kMemoryPerMapping));
  return member.channel.send(kAskProcessRecord, question);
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
                                          const Inheritance& inherited, DescriptorStore& store,
                                          MemoryBudget& budget) {
  CR_ASSIGN(const ProcessStat outside, keeper != 0 ? read_stat(keeper) : members[0].stat);
  const Bytes question = encode(inherited);
  // The leader goes first and alone. It lists the memory that it shares with the saver, so the
  // saver must not allocate meanwhile. The other members then work in parallel.
  CR_TRY(ask_to_describe(members[0], question, budget));
  CR_TRY(members[0].await_answer());
  MemberStates states;
  states.processes.reserve(members.size() + 1);
  const size_t at_once = std::min(kMembersAtOnce, descriptor_batch_size());
  for (size_t index = 0, asked = 1; index < members.size(); index++) {
    for (; asked < std::min(index + at_once, members.size()); asked++)
      CR_TRY(ask_to_describe(members[asked], question, budget));
    const TreeMember& member = members[index];
    Process& process = states.processes.emplace_back();
    LiveProcess& live = states.live.emplace_back();
    MemberMemory& memory = states.memories.emplace_back();
    if (member.is_zombie()) {
      CR_ASSIGN(process.wait_status, ask_parent_for_status(member, members));
    } else {
      CR_ASSIGN(Message message, member.expect(kProcessRecord));
      CR_ASSIGN(process, decode<Process>(message.body));
      CR_ASSIGN(memory, take_memory(message, store));
      CR_ASSIGN(live.descriptors,
                collect_descriptors(member, relatives_of(index, members, states.live), store,
                                    states.duplicates));
      live.proc = cat("/proc/", member.pid, "/task/", process.threads[0].tid);
      live.memory = memory.memory.get();
    }
    fill_in_tree_position(process, member, &member == members.data(), keeper, outside);
  }
  CR_TRY(check_members_isolation(states.processes, keeper, inherited));
  return states;
}

Result<Vector<MemberMemory>> fork_members_memory(std::span<const TreeMember> members) {
  for (const TreeMember& member : members.subspan(1)) {
    if (!member.is_zombie()) CR_TRY(member.channel.send(kForkMemory));
  }
  // Every answer is read, even after a failure, so that the save can go on in the foreground.
  Vector<MemberMemory> forks(members.size());
  DescriptorStore own_table(DescriptorStore::kStoreNone);
  Status status;
  for (size_t i = 1; i < members.size(); i++) {
    if (members[i].is_zombie()) continue;
    Result<Message> message = members[i].expect(kMemory);
    Result<MemberMemory> handles =
        message.ok() ? take_memory(*message, own_table) : message.error();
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
