"""(workload, cluster, policy, occasion, now) -> Decision. From here down there is no I/O and no clock."""
