// A claim says which run of a job may write its image. It is the text of the image's lock file, and
// the supervisor renews it while the job runs. flock() alone cannot do this across nodes: some file
// systems keep locks for one node only, some have none, and NFSv3 keeps those of a dead node.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"

namespace cr {

inline constexpr int64_t kClaimRenewalPeriod = 10 * kSecond;
// Another node may take over a claim that it has seen unchanged for this long. No clocks of
// different nodes are compared.
inline constexpr int64_t kClaimLifetime = 3 * kClaimRenewalPeriod;

struct Claim {
  // The supervisor. An older ckpt writes only the first two fields.
  uint64_t pid = 0;
  String host;
  String boot_id;            // With the pid namespace, if that is not the first.
  uint64_t start_ticks = 0;  // See ProcessStat. It tells the process from a later one with its pid.

  uint64_t nonce = 0;     // Names the run. 0 if the claim is not renewed.
  uint64_t renewals = 0;  // Rises with each renewal, so that other nodes see the text change.

  bool operator==(const Claim&) const = default;

  // A file that cannot be read counts as empty.
  static Claim read(int fd);
  // A full disk can make this fail.
  Status write(int fd) const;
};

String lock_path_of(const String& image);

// How the message begins with which check_claim() and ClaimRenewer fail.
inline constexpr Text kLostClaimMessage = "another run of the job has taken over ";

// Fails if another run has claimed the job's image.
Status check_claim(const JobContext& context);

// The supervisor's part.
class ClaimRenewer {
 public:
  explicit ClaimRenewer(const JobContext& context);

  // The time until renew() has work to do. Negative if the job has no claim.
  int64_t time_left() const;
  // Renews the claim if that is due. Fails if the claim is lost, and the job must then end.
  Status renew();

 private:
  const JobContext& context_;
  Claim claim_;
  int64_t last_renewal_;
  bool is_without_file_ = false;  // The file was deleted, and could not be created again.
};

}  // namespace cr
