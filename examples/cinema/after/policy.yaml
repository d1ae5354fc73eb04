# Read by userns-guard, not by kubectl. A real exception ends within months; these outlast the example.
apiVersion: userns-guard.io/v1
kind: Policy
mode: enforce
exceptions:
  - namespace: tickets
    workloads: [posters]
    reason: Posters live on NFS until the move to object storage
    approvedBy: platform-team
    expires: 2999-12-31
  - namespace: tickets
    workloads: [reports]
    reason: Finance reads the reports from the NFS share
    approvedBy: platform-team
    expires: 2999-12-31
