#include "ckpt/job/scheduler.h"

#include "ckpt/job/htcondor.h"

namespace cr {
namespace {

// The value of the first variable among the space-separated `names` that holds a number.
std::optional<uint64_t> first_number(Environment environment, Text names) {
  while (!names.empty()) {
    const Text value = find_variable(environment, take_word(names)).value_or("");
    if (const std::optional<uint64_t> number = parse_unsigned(value)) return number;
  }
  return std::nullopt;
}

}  // namespace

String slurm_job_id(Environment environment) {
  const std::optional<uint64_t> array = first_number(environment, "SLURM_ARRAY_JOB_ID");
  const std::optional<uint64_t> task = first_number(environment, "SLURM_ARRAY_TASK_ID");
  if (array && task) return cat(*array, '_', *task);
  const std::optional<uint64_t> job = first_number(environment, "SLURM_JOB_ID SLURM_JOBID");
  return job ? cat(*job) : String();
}

String scheduler_job(Environment environment) {
  // HTCondor comes first, because an HTCondor pool can itself run as a job of another scheduler.
  if (const String id = CondorJob(environment).attribute("GlobalJobId"); !id.empty()) {
    return cat("HTCondor job ", printable(id));
  }
  if (const String id = slurm_job_id(environment); !id.empty()) {
    const Text cluster = find_variable(environment, "SLURM_CLUSTER_NAME").value_or("");
    return cat("Slurm job ", id, cluster.empty() ? "" : " on ", printable(cluster));
  }
  if (const Text id = find_variable(environment, "PBS_JOBID").value_or(""); !id.empty()) {
    return cat("PBS job ", printable(id));
  }
  if (const auto id = first_number(environment, "LSB_JOBID")) return cat("LSF job ", *id);
  const std::optional<uint64_t> id = first_number(environment, "JOB_ID");
  return id && find_variable(environment, "SGE_ROOT") ? cat("Grid Engine job ", *id) : String();
}

// Slurm 26.05 gives a batch script a step id too, which is negative.
bool is_slurm_step(Environment environment) {
  return first_number(environment, "SLURM_STEP_ID").has_value();
}

bool is_slurm_client(Text program_name) {
  Text names = "sacct sbatch sbcast scancel scontrol sinfo squeue srun sstat";
  while (!names.empty()) {
    if (take_word(names) == program_name) return true;
  }
  return false;
}

String task_suffix(Environment environment) {
  std::optional<uint64_t> task = first_number(
      environment, "SLURM_ARRAY_TASK_ID PBS_ARRAY_INDEX PBS_ARRAYID SGE_TASK_ID LSB_JOBINDEX");
  if (!task) task = parse_unsigned(CondorJob(environment).attribute("ProcId"));
  std::optional<uint64_t> rank =
      first_number(environment, "OMPI_COMM_WORLD_RANK PMIX_RANK PMI_RANK");
  if (!rank) {
    // Slurm gives a batch script the rank 0 too. That rank is dropped, so that the same command
    // finds the script's image from a login shell.
    rank = first_number(environment, "SLURM_PROCID");
    if (rank == 0U && !is_slurm_step(environment)) rank.reset();
  }
  return cat(task ? cat("-task", *task) : String(), rank ? cat("-rank", *rank) : String());
}

}  // namespace cr
