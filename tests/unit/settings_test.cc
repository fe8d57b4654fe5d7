// Tests the parsing of options, and how a job is identified and requeued under a scheduler.
#include "ckpt/job/settings.h"

#include <gtest/gtest.h>

#include "ckpt/job/command_line.h"
#include "ckpt/job/option_values.h"
#include "ckpt/job/scheduler.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

constexpr SignalSet kTerm = signal_bit(SIGTERM);
constexpr SignalSet kUser1 = signal_bit(SIGUSR1);
constexpr SignalSet kUser2 = signal_bit(SIGUSR2);
const char* const kNoVariables[] = {nullptr};

TEST(Durations, AreTakenAsPeopleTypeThem) {
  const std::pair<Text, int64_t> milliseconds[] = {
      {"90", 90'000},           {"0.5s", 500},           {".25", 250},
      {"250ms", 250},           {"10m", 600'000},        {"10 Min", 600'000},
      {"1h30m", 5'400'000},     {"1h30", 5'400'000},     {"1.5h", 5'400'000},
      {"01:30:00", 5'400'000},  {"1:30", 90'000},        {"1 hour 5 s", 3'605'000},
      {"1-12", 129'600'000},    {"1-00:01", 86'460'000}, {"2d", 172'800'000},
      {"48:00:01", 172'801'000}};
  for (const auto& [text, count] : milliseconds) {
    EXPECT_EQ(parse_duration(text), count * kMillisecond) << text;
  }
}

TEST(Durations, RefuseTheRest) {
  for (Text text : {"",
                    " ",
                    ".",
                    "m",
                    "-5",
                    "5-",
                    "soon",
                    "10x",
                    "1.2.3",
                    "1m1h",
                    "1s1s",
                    "1s5",
                    "5 5",
                    "1:",
                    ":30",
                    "1:60",
                    "1:2:3:4",
                    "1e9",
                    "99999999999999999999",
                    "99999999d"}) {
    EXPECT_EQ(parse_duration(text), std::nullopt) << text;
  }
}

TEST(Signals, AreTakenByNameOrNumber) {
  for (Text text : {"TERM", "sigterm", "SigTerm", "15"}) EXPECT_EQ(parse_signal(text), SIGTERM);
  for (int signal = 1; signal <= SIGSYS; signal++)
    EXPECT_EQ(parse_signal(signal_name(signal)), signal);
  EXPECT_EQ(parse_signal("XCPU"), SIGXCPU);
  EXPECT_EQ(parse_signal("RTMIN+2"), SIGRTMIN + 2);
  EXPECT_EQ(parse_signal("SIGRTMAX-1"), SIGRTMAX - 1);
  EXPECT_EQ(*parse_triggers("term, usr1"), kTerm | kUser1);
  EXPECT_EQ(*parse_triggers("none"), 0U);
  for (Text text :
       {"KILL", "STOP", "33", "SEGV", "0", "65", "TREM", "sig", ",", "RTMIN+99", "-1"}) {
    EXPECT_FALSE(parse_triggers(text).ok()) << text;
  }
}

TEST(Settings, DependOnTheLauncherAndTheScheduler) {
  const char* const slurm[] = {"SLURM_JOB_ID=7", nullptr};
  const char* const condor[] = {"_CONDOR_SCRATCH_DIR=/x", nullptr};
  const Settings command = *parse_settings({}, Launcher::kCommand, kNoVariables);
  const Settings linked = *parse_settings({}, Launcher::kLinkedProgram, kNoVariables);
  EXPECT_EQ(command.evict_on, kTerm | kUser1);
  EXPECT_EQ(command.every, kEveryAuto);
  EXPECT_FALSE(command.periodic_saves_exit);
  EXPECT_EQ(linked.evict_on, kTerm | kUser1 | signal_bit(SIGTSTP));
  EXPECT_EQ(linked.every, kNever);
  EXPECT_EQ(linked.log, LogLevel::kQuiet);
  EXPECT_EQ(parse_settings({}, Launcher::kLinkedProgram, slurm)->evict_on, kTerm | kUser1);
  EXPECT_TRUE(parse_settings({}, Launcher::kCommand, condor)->periodic_saves_exit);
}

TEST(Settings, ComeFromVariables) {
  const char* const variables[] = {
      "CKPT_SAVE_ON=USR1", "CKPT_OWN=a*:[[:digit:]],c", "CKPT_EVERY=", "CKPT_REQUEUE=yes",
      "CKPT_HERE=0",       "CKPT_ALLOW=cpu,owner",      nullptr};
  const Settings settings =
      *parse_settings(options_from_environment(variables), Launcher::kCommand, variables);
  EXPECT_EQ(settings.save_on, kUser1);
  EXPECT_EQ(settings.evict_on, kTerm);
  EXPECT_EQ(settings.own, (Vector<String>{"a*", "[[:digit:]]", "c"}));
  EXPECT_EQ(settings.every, kEveryAuto);
  EXPECT_TRUE(settings.requeue && settings.allow.cpu && settings.allow.owner);
  EXPECT_FALSE(settings.here || settings.allow.files);
}

TEST(ResumedContext, TakesTheRestartersOptionsOverTheSaved) {
  const Invocation first{Launcher::kCommand,
                         {{"every", "5"},
                          {"exit-code", "3"},
                          {"own", "a"},
                          {"shared", "b"},
                          {"image", "/old"},
                          {"allow", "files"},
                          {"fresh", ""},
                          {"save-on", "USR2"}},
                         kNoVariables};
  JobContext saved = *new_context(first, {"sim"}, "sim.ckpt");
  saved.directory = "/";
  const Invocation second{
      Launcher::kCommand, {{"every", "7"}, {"own", "c"}, {"evict-on", "USR2"}}, kNoVariables};
  const JobContext resumed = *resumed_context(second, saved, "/new");
  EXPECT_EQ(resumed.settings.every, 7 * kSecond);
  EXPECT_EQ(resumed.settings.exit_code, 3);
  EXPECT_EQ(resumed.settings.own, Vector<String>{"c"});
  EXPECT_EQ(resumed.settings.shared, Vector<String>{"b"});
  EXPECT_EQ(resumed.settings.evict_on, kUser2);
  EXPECT_EQ(resumed.settings.save_on, 0U);
  EXPECT_FALSE(resumed.settings.allow.files || resumed.settings.fresh);
  EXPECT_EQ(resumed.image, "/new");
  EXPECT_EQ(resumed.directory, "/");
  EXPECT_EQ(resumed.restart_count, 1U);
  saved.directory = "/no/such/directory";
  EXPECT_EQ(resumed_context(second, saved, "/new")->directory, *current_directory());
}

TEST(CommandLines, LoseTheirDirectory) {
  const Vector<String> given = {"/d/sim", "./in",   "--a=/d/x:/d", "/d/",
                                "/dd/x",  "/e/d/x", "../x",        "cat /d/x"};
  const Vector<String> relative = {"sim", "in", "--a=x:.", ".", "/dd/x", "/e/d/x", "../x", "cat x"};
  EXPECT_EQ(relative_command(given, "/d", kNoVariables), relative);
}

TEST(Slurm, IsAskedToRequeueAllButACancelledJob) {
  const auto judge = [](Text fields, uint64_t restart_count = 0, uint64_t grace_time = 0) {
    const Text head = "JobId=3 JobName=a JobState=RUNNING\n   UserId=u(1) ";
    return decide_requeue(cat(head, fields), restart_count, grace_time);
  };
  using enum RequeueDecision;
  EXPECT_EQ(judge("JobState=RUNNING Reason=None Restarts=0"), kRequeue);
  EXPECT_EQ(judge("JobState=COMPLETING Reason=TimeLimit Restarts=2", 2), kRequeue);
  EXPECT_EQ(judge("JobState=COMPLETING Reason=BeginTime Restarts=3", 2), kRequeuedAlready);
  EXPECT_EQ(judge("JobState=COMPLETING Reason=None Restarts=2 PreemptTime=None", 2), kCancelled);
  for (const Text state : {"SIGNALING", "RESIZING", "STOPPED"})
    EXPECT_EQ(judge(cat("JobState=", state, " Reason=None Restarts=0")), kRequeue);
  EXPECT_EQ(judge("JobState=CANCELLED Reason=None Restarts=0"), kCancelled);
  EXPECT_EQ(judge("JobState=COMPLETING EndTime=100 PreemptTime=100"), kRequeue);
  EXPECT_EQ(judge("JobState=COMPLETING EndTime=135 PreemptTime=100", 0, 30), kRequeue);
  EXPECT_EQ(judge("JobState=COMPLETING EndTime=129 PreemptTime=100", 0, 30), kCancelled);
  EXPECT_EQ(judge("JobState=COMPLETING EndTime=129 PreemptTime=100"), kCancelled);
  EXPECT_EQ(judge(""), kUnknown);
}

}  // namespace
}  // namespace cr
