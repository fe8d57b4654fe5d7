#include <arpa/inet.h>
#include <gtest/gtest.h>

#include "ckpt/state/kind/fd_queries.h"
#include "cli/nodes/address_map.h"
#include "cli/nodes/barrier_answers.h"
#include "cli/nodes/frames.h"
#include "cli/nodes/messages.h"

namespace cr {
namespace {

Bytes address(const char* ip, uint16_t port = 0) {
  sockaddr_in given{AF_INET, htons(port)};
  inet_pton(AF_INET, ip, &given.sin_addr);
  return raw_bytes(given);
}

Node node(const char* ethernet, const char* infiniband) {
  return {.addresses = {{"eth0", address(ethernet)}, {"ib0", address(infiniband)}}};
}

// The job has moved up by one node, so its second node's address now belongs to its first part.
class MovedJob : public testing::Test {
 protected:
  String real(const char* ip, uint16_t port) const {
    return map_.to_real(Endpoint::of(address(ip, port)), true).show();
  }
  String seen(const char* ip, uint16_t port) const {
    return map_.to_job(Endpoint::of(address(ip, port)), true).show();
  }

  Vector<Node> first_ = {node("192.0.2.1", "198.51.100.1"), node("192.0.2.2", "198.51.100.2")};
  Vector<Node> now_ = {first_[1], node("192.0.2.3", "198.51.100.3")};
  AddressMap map_{first_, now_, 0};
};

TEST_F(MovedJob, KeepsEachAddressOnItsNetwork) {
  EXPECT_EQ(real("192.0.2.1", 5), "192.0.2.2:5");
  EXPECT_EQ(real("198.51.100.2", 5), "198.51.100.3:5");
  EXPECT_EQ(seen("192.0.2.2", 5), "192.0.2.1:5");
  EXPECT_EQ(real("203.0.113.9", 5), "203.0.113.9:5");
}

TEST_F(MovedJob, SwapsATakenPortOnlyOnItsNode) {
  map_.set_moved_ports({{{}, {.moved = {{1024, 40000}}}}});
  EXPECT_EQ(real("192.0.2.2", 1024), "192.0.2.3:40000");
  EXPECT_EQ(seen("192.0.2.3", 40000), "192.0.2.2:1024");
  EXPECT_EQ(real("192.0.2.1", 1024), "192.0.2.2:1024");
  EXPECT_EQ(real("127.0.0.1", 1024), "127.0.0.1:1024");
}

class TwoEnds : public testing::Test {
 protected:
  OpenConnection& end(size_t part) { return lists_[part].connections[0]; }
  Result<Vector<ConnectionMatches>> match() const { return match_connections(lists_, nodes_); }

  Bytes near_ = address("192.0.2.1", 7);
  Bytes far_ = address("192.0.2.2", 8);
  Vector<Node> nodes_{2};
  Vector<ConnectionList> lists_ = {{{{.local = near_, .remote = far_, .send_room = 100}}},
                                   {{{.local = far_, .remote = near_, .receive_room = 50}}}};
};

TEST_F(TwoEnds, AreDrainedOnlyIfASenderHasBytes) {
  end(1).unread = 50;
  EXPECT_FALSE((*match())[0].any_needs_drain);
  end(0).unacknowledged = 100;
  const Vector<ConnectionMatches> answers = *match();
  EXPECT_TRUE(answers[1].matches[0].needs_drain);
  EXPECT_EQ(answers[0].matches[0].id, answers[1].matches[0].id);
  EXPECT_EQ(answers[0].matches[0].outgoing, 150);
}

TEST_F(TwoEnds, PostponeASaveThatCouldNotBeRestored) {
  end(0).unacknowledged = 151;
  EXPECT_TRUE(match().error().transient);
  end(0).unacknowledged = 1;
  end(0).is_shut = true;
  EXPECT_TRUE(match().error().transient);
}

TEST_F(TwoEnds, TellAStrangerFromAnEndThatIsNotYetAccepted) {
  const OpenConnection other = end(1);
  lists_[1].connections.clear();
  EXPECT_EQ((*match())[0].matches[0].id, 0);
  lists_[1].unheld = {other};
  EXPECT_TRUE(match().error().transient);
}

TEST_F(TwoEnds, ReturnAWaitingClientsBytesOnlyOnceAllHaveArrived) {
  lists_[1].queued = std::exchange(lists_[1].connections, {});
  const Vector<ConnectionMatches> answers = *match();
  EXPECT_TRUE(answers[0].matches[0].is_unaccepted);
  EXPECT_EQ(answers[1].queued[0].id, answers[0].matches[0].id);
  end(0).unacknowledged = 1;
  EXPECT_TRUE(match().error().transient);
}

TEST_F(TwoEnds, PostponeASaveWhileAClientIsOnItsWayToTheJobsListener) {
  lists_[1] = {.listening_ports = {8}};
  nodes_[1] = node("192.0.2.2", "198.51.100.2");
  EXPECT_TRUE(match().error().transient);
}

TEST(SharedFiles, HaveOnePartThatRollsThemBack) {
  const Vector<FileReport> reports = {{.own_paths = {"/a"}},
                                      {.undone_paths = {"/d"}, .own_paths = {"/a", "/b"}},
                                      {.other_paths = {"/d/x", "/e"}, .lacks_journal = true}};
  const Vector<FilePlan> plans = plan_shared_files(reports);
  EXPECT_EQ(plans[0].paths_to_roll_back, Vector<String>{"/a"});
  EXPECT_EQ(plans[1].paths_to_roll_back, Vector<String>{"/b"});
  EXPECT_EQ(plans[1].undone_paths, Vector<String>{"/a"});
  EXPECT_EQ(plans[2].undone_paths, Vector<String>{"/d/x"});
  EXPECT_TRUE(plans[2].is_journal_missed);
}

TEST(Frames, AreRefusedBeyondTheLimitBeforeTheirBytesCome) {
  const Bytes frame = make_frame(encode(NodeMessage{.record = Bytes(kLargestGreeting)}));
  FrameReader reader;
  reader.add(ByteView(frame).first(4));
  EXPECT_FALSE(reader.next<NodeMessage>().ok());
  reader.set_limit(kLargestMessage);
  EXPECT_FALSE(reader.next<NodeMessage>()->has_value());
  reader.add(ByteView(frame).subspan(4));
  EXPECT_EQ(reader.next<NodeMessage>()->value_or(NodeMessage()).record.size(), kLargestGreeting);
}

}  // namespace
}  // namespace cr
