#include "ckpt/job/option_values.h"

#include <algorithm>

#include "ckpt/sys/clock.h"

namespace cr {
namespace {

constexpr int64_t kHour = 60 * kMinute;
constexpr int64_t kDay = 24 * kHour;
// With this limit, adding a duration to any clock cannot overflow.
constexpr int64_t kMaxDuration = 36500 * kDay;

struct Unit {
  Text names;
  int64_t length;
};

constexpr Unit kUnits[] = {
    {"d day days", kDay},
    {"h hr hrs hour hours", kHour},
    {"m min mins minute minutes", kMinute},
    {"s sec secs second seconds", kSecond},
    {"ms msec millisecond milliseconds", kMillisecond},
};

constexpr Text kSignalNames[] = {
    "",     "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1",
    "SEGV", "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN",
    "TTOU", "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "IO",   "PWR",  "SYS"};
constexpr int kFirstRealTime = kControlSignal + 1;  // glibc's SIGRTMIN.

constexpr SignalSet kUncatchable = signal_bit(SIGKILL) | signal_bit(SIGSTOP);
constexpr SignalSet kReserved = signal_bit(SIGILL) | signal_bit(SIGTRAP) | signal_bit(SIGABRT) |
                                signal_bit(SIGBUS) | signal_bit(SIGFPE) | signal_bit(SIGSEGV) |
                                signal_bit(SIGSYS) | signal_bit(SIGCHLD) | signal_bit(SIGCONT) |
                                signal_bit(SIGPIPE) | signal_bit(kControlSignal - 1) |
                                signal_bit(kControlSignal);

Text take_span(Text& rest, Text letters) {
  const Text taken(rest.data(), std::min(rest.find_first_not_of(letters), rest.size()));
  rest = trim(Text(rest.data() + taken.size(), rest.size() - taken.size()));
  return taken;
}

// Multiplies `unit` by `number`, which is decimal and may have a fraction.
std::optional<int64_t> scale(Text number, int64_t unit) {
  const Text whole = take_until(number, '.');
  const std::optional<uint64_t> count = whole.empty() ? 0 : parse_unsigned(whole);
  if ((whole.empty() && number.empty()) || !count) return std::nullopt;
  if (*count > static_cast<uint64_t>(kMaxDuration / unit)) return std::nullopt;
  int64_t total = static_cast<int64_t>(*count) * unit;
  for (char digit : number) {
    if (digit < '0' || digit > '9') return std::nullopt;
    unit /= 10;
    total += (digit - '0') * unit;
  }
  return total;
}

std::optional<int64_t> unit_named(Text name) {
  for (const Unit& unit : kUnits) {
    for (Text rest = unit.names; !rest.empty();) {
      if (take_word(rest) == name) return unit.length;
    }
  }
  return std::nullopt;
}

// Each unit must be smaller than the one before, which also keeps the sum from overflowing. A last
// number without a unit has the next smaller one, so "1h30" is 90 minutes.
std::optional<int64_t> parse_with_units(Text rest) {
  int64_t total = 0;
  int64_t previous = INT64_MAX;
  do {
    const Text number = take_span(rest, "0123456789.");
    const Text name = take_span(rest, "abcdefghijklmnopqrstuvwxyz");
    std::optional<int64_t> unit = unit_named(name);
    if (name.empty() && rest.empty()) {
      unit = previous == kDay ? kHour : previous == kHour ? kMinute : kSecond;
    }
    const std::optional<int64_t> part =
        unit && *unit < previous ? scale(number, *unit) : std::nullopt;
    if (!part) return std::nullopt;
    total += *part;
    previous = *unit;
  } while (!rest.empty());
  return total;
}

// Parses Slurm's formats: MM:SS, HH:MM:SS, D-HH, D-HH:MM and D-HH:MM:SS.
std::optional<int64_t> parse_clock_time(Text rest) {
  const auto colons = std::count(rest.begin(), rest.end(), ':');
  const bool has_days = rest.find('-') != Text::npos;
  const std::optional<int64_t> days = has_days ? scale(take_until(rest, '-'), kDay) : 0;
  if (!days || colons > 2) return std::nullopt;
  int64_t total = *days;
  int64_t unit = has_days || colons == 2 ? kHour : kMinute;
  for (int field = 0; field <= colons; field++, unit /= 60) {
    const std::optional<int64_t> part = scale(take_until(rest, ':'), unit);
    if (!part || (field > 0 && *part >= 60 * unit)) return std::nullopt;
    total += *part;
  }
  return total;
}

std::optional<int64_t> parse_real_time_signal(Text name) {
  const bool from_first = name.starts_with("rtmin");
  if (!from_first && !name.starts_with("rtmax")) return std::nullopt;
  name.remove_prefix(5);
  std::optional<uint64_t> steps = name.empty() ? std::optional<uint64_t>(0) : std::nullopt;
  if (name.starts_with(from_first ? '+' : '-')) steps = parse_unsigned(name.substr(1));
  if (!steps || *steps > kLastSignal - kFirstRealTime) return std::nullopt;
  return from_first ? kFirstRealTime + *steps : kLastSignal - *steps;
}

}  // namespace

String lower_case(Text text) {
  String lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::optional<int64_t> parse_duration(Text text) {
  const String lower = lower_case(trim(text));
  const bool clock_time = lower.find_first_of(":-") != String::npos;
  const std::optional<int64_t> total =
      clock_time ? parse_clock_time(lower) : parse_with_units(lower);
  return total && *total <= kMaxDuration ? total : std::nullopt;
}

std::optional<int> parse_signal(Text text) {
  const String lower = lower_case(trim(text));
  Text name = lower;
  if (name.starts_with("sig")) name.remove_prefix(3);
  for (size_t signal = 1; signal < std::size(kSignalNames); signal++) {
    if (name == lower_case(kSignalNames[signal])) return signal;
  }
  std::optional<int64_t> number = parse_signed(name);
  if (!number) number = parse_real_time_signal(name);
  if (!number || *number < 1 || *number > kLastSignal) return std::nullopt;
  return *number;
}

String signal_name(int signal) {
  if (signal > 0 && signal < std::ssize(kSignalNames)) return cat("SIG", kSignalNames[signal]);
  return cat("signal ", signal);
}

Result<SignalSet> parse_triggers(Text text) {
  String words = lower_case(trim(text));
  SignalSet set = 0;
  if (words == "none" || words == "never" || words.empty()) return set;
  std::replace(words.begin(), words.end(), ',', ' ');
  Text rest = words;
  do {
    const std::optional<int> signal = parse_signal(take_word(rest));
    if (!signal) return failure("give signals such as TERM, SIGUSR1, 15 or TERM,USR1, or none");
    if (has_signal(kUncatchable | kReserved, *signal)) {
      return failure(signal_name(*signal),
                     has_signal(kUncatchable, *signal) ? " cannot be caught"
                                                       : " has a meaning that the job needs",
                     "; choose another, such as TERM, USR1 or USR2");
    }
    set |= signal_bit(*signal);
  } while (!trim(rest).empty());
  return set;
}

}  // namespace cr
