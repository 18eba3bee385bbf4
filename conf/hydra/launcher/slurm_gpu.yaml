# One GPU for each shard. Speech and rooms are fetched and made before anything is submitted, so
# the nodes need no network, only the same files: the checkout, out and GPUSEP_CACHE.
defaults:
  - submitit_slurm

gpus_per_node: 1
cpus_per_task: 4
mem_gb: 32
timeout_min: 120
max_num_timeout: 10
additional_parameters:
  requeue: true
