# What kubelets and runtimes say when a user namespace is why a pod does not start.
#
# The first entry with a matching pattern decides; case is ignored. `cause` is a metric label and a JSON value, so it is
# never renamed. "observed" is on Kubernetes 1.34.3, containerd 2.1.9 or 1.7, and runc 1.4.1.
#
# blames: volume and id are traced to a field of the pod, by the pattern's named groups. node is evidence against the
# node. moment passes by itself, and is evidence of nothing.
- cause: volume-no-idmap
  blames: volume
  patterns:
    - 'failed to set MOUNT_ATTR_IDMAP on (?P<source>.+?): '
    - 'mount_setattr `(?P<target>[^`]+)`'
  message: a mount's filesystem cannot be idmapped.
  fix: "Move the data to a block volume, or remove hostUsers: false"
  source: observed (runc); containers/crun#1382

- cause: id-out-of-range
  blames: id
  patterns:
    - 'container ID (?P<id>\d{1,10}) cannot be mapped to a host ID'
    - 'cannot set(?:uid|gid) to unmapped [ug]id(?: (?P<id>\d{1,10}))?'
    - 'setgroups: invalid argument'
    - 'failed to write sysctl (?P<sysctl>net.ipv4.ping_group_range)'
  message: a user or group ID lies outside the pod's range.
  fix: Use an ID of at most 65535
  source: observed

- cause: runtime-unsupported
  blames: node
  patterns:
    - 'runtime does not support user namespaces'
    # A handler that the node lacks would fail with host users too.
    - 'RuntimeClass handler "[^"]*" does not support user namespaces(?!: the handler "[^"]+" is not known)'
  message: the node's container runtime, or the pod's runtime handler, does not support user namespaces.
  fix: Upgrade to containerd 2.0 or CRI-O 1.25 with runc 1.2 or crun 1.9, or keep the pod off this node
  source: the kubelet's source

- cause: kubelet-gate-off
  blames: node
  patterns: ['feature gate "UserNamespacesSupport" is disabled']
  message: the node's kubelet has the UserNamespacesSupport gate off, and fails any pod that sets hostUsers.
  fix: Turn the gate on or upgrade the kubelet to 1.33, or keep the pod off this node
  source: the kubelet's source

- cause: userns-disabled
  blames: node
  patterns: ['failed to start noop process for unshare: .*no space left on device']
  message: the node's sysctl user.max_user_namespaces is 0, as Talos and Bottlerocket ship it, or is used up.
  fix: Raise user.max_user_namespaces on the node
  source: public reports

- cause: userns-not-permitted
  blames: node
  patterns: ['failed to start noop process for unshare: .*operation not permitted']
  message: the runtime may not make a user namespace, as on a rootless node.
  fix: Keep the pod off this node
  source: public reports

- cause: last-id-range
  blames: moment
  patterns: ['failed to start noop process for unshare: .*invalid argument']
  message: the kubelet handed out its very last ID range, which the kernel refuses.
  fix: Delete the pod, so that the next one gets another range
  source: public reports

- cause: id-ranges-used-up
  blames: moment
  patterns: ['could not find an empty slot to allocate a user namespace']
  message: the kubelet has no ID range left for another pod.
  fix: Run fewer such pods on the node, or drain it and widen the kubelet's subuid and subgid ranges
  source: the kubelet's source

- cause: image-volume-at-run
  blames: image
  patterns: ['mkdirat \S*/run/secrets: permission denied']
  message: the image declares VOLUME /run, which this containerd makes unwritable in a user namespace.
  fix: Upgrade containerd to 2.0.7, 2.1.5 or 2.2.0, or mount an emptyDir at /run
  source: containerd's releases of those numbers

# These have no text of their own: they are what is left when the fault is not found in the pod.
- cause: node-filesystem-no-idmap
  blames: node
  message: the node cannot idmap the files that it makes for every pod.
  fix: Upgrade the node to Linux 6.3, with the kubelet's and the runtime's directories on ext4, XFS or Btrfs
  source: Kubernetes documentation

- cause: image-id-out-of-range
  blames: image
  message: the image names a user or group outside the pod's range, in USER or /etc/group.
  fix: >-
    Set runAsUser and runAsGroup to at most 65535 with supplementalGroupsPolicy: Strict, or rebuild the image
  source: observed

- cause: snapshotter-unsupported
  blames: node
  message: the runtime's snapshotter shifts the image's owners twice, as SOCI's does.
  fix: Use the overlayfs snapshotter on this node
  source: public reports
