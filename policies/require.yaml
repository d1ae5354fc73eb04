# yaml-language-server: $schema=policy.schema.json
#
# The end state: every pod runs in a user namespace, or someone has signed for why it does not.
# A ready pod that says nothing of hostUsers, and mounts no claim, is given one. Any other must ask or have an exception.
apiVersion: userns-guard.io/v1
kind: Policy
mode: enforce
require: true
inject: true

# While the webhook is down, no new workload starts in any other namespace. So list whatever the cluster needs in order
# to heal itself: its network plugin, autoscaler and GitOps controller. A name that your cluster lacks does no harm.
exemptNamespaces:
  - kube-system
  - calico-system
  - tigera-operator
  - karpenter
  - argocd
  - flux-system

namespaceExceptions:
  maxDays: 180  # each is looked at again twice a year

# `userns-guard exceptions suggest` drafts these for what is blocked.
exceptions: []
#  - namespace: monitoring       # keeps host users, and may not ask
#    workloads: [node-exporter]
#    reason: Reads the node's /proc and /sys
#    approvedBy: platform-team
#    expires: YYYY-MM-DD
#    controls: [read-only mounts, runs as nobody]
#  - namespace: ci-*             # runs in a user namespace, with one rule set aside
#    selector: {matchLabels: {role: runner}}
#    waive: [privileged]
#    reason: Image builds were tested in a user namespace
#    approvedBy: platform-team
#    expires: YYYY-MM-DD
