# What kubelets and runtimes say when a user namespace is why a pod does not start.
#
# The first entry with a matching pattern decides; case is ignored. `cause` is a metric label and a JSON value, so it is
# never renamed. Of entries that share a cause, the last is the general one. "observed" is on Kubernetes 1.34.3 with
# containerd 2.1.9 or 1.7, and runc 1.4.1 or crun 1.21.
#
# blames: volume and id are traced to a field of the pod, by the pattern's named groups. node is evidence against the
# node. moment passes by itself, and is evidence of nothing.
#
# The fix has up to three parts. `upgrade` gives the first good version of each release line, and is left out for a node
# that has it. `otherwise` is left out for a node that lacks it. `fix` holds either way.
errors:
  - cause: device-hook-failed
    blames: device
    patterns: ['error running \w+ hook(?>.*?nvidia).*(?:permission denied|operation not permitted)']
    message: the runtime hook that sets up the pod's GPU or other device fails in a user namespace.
    fix: Ask the vendor for a container toolkit that supports user namespaces
    source: public reports

  - cause: userns-not-permitted
    blames: node
    patterns: ['error running \w+ (?P<hook>hook).*permission denied']
    message: a runtime hook is denied access in the pod's user namespace, as on a node that runs in a container.
    fix: &real-node Run the pod on a node that is a virtual or real machine, and not rootless
    source: kubernetes-sigs/kind#4178

  - cause: userns-not-permitted
    blames: node
    patterns:
      - 'error mounting "sysfs".*operation not permitted'
      - 'mount `sysfs` to `/?sys`: operation not permitted'
    message: the runtime may not mount sysfs in the pod's user namespace, as on a node that runs in a container.
    fix: *real-node
    source: opencontainers/runc#5309

  - cause: userns-not-permitted
    blames: node
    patterns: ['(?:MOUNT_ATTR_IDMAP on|mount_setattr `)[^:]*: operation not permitted']
    message: the runtime may not make idmapped mounts, as on a node that runs in a container.
    fix: *real-node
    source: public reports

  - cause: userns-not-permitted
    blames: node
    patterns: ['failed to start noop process for unshare: .*operation not permitted']
    message: the runtime may not make a user namespace, as on a rootless node.
    fix: *real-node
    source: public reports

  - cause: snapshotter-unsupported
    blames: node
    patterns: ['support idmap mounts on this host, configure \W?slow_chown']
    message: containerd's snapshotter cannot idmap the image on the filesystem that holds it.
    upgrade: &kernel {Linux: ["6.3"]}
    otherwise: Put containerd's root directory on ext4, XFS or Btrfs
    fix: Set slow_chown = true for the snapshotter, which copies each image
    source: public reports

  - cause: snapshotter-unsupported
    blames: node
    patterns: ['create mapped mount for']
    message: CRI-O cannot idmap the image on the filesystem that holds it.
    upgrade: *kernel
    otherwise: Put CRI-O's storage on ext4, XFS or Btrfs
    source: public reports

  - cause: volume-no-idmap
    blames: volume
    patterns:
      - 'failed to set MOUNT_ATTR_IDMAP on (?P<source>.+?): '
      - 'mount_setattr `(?P<target>[^`]+)`'
    message: a mount's filesystem cannot be idmapped.
    fix: Move the data to a block volume
    source: observed

  - cause: id-out-of-range
    blames: id
    patterns:
      - '(?P<on_disk>container ID) (?P<id>\d{1,10}) cannot be mapped to a host ID'
      - 'cannot set(?:uid|gid) to unmapped [ug]id(?: (?P<id>\d{1,10}))?'
      - '(?:cannot )?setres[ug]id to `(?P<id>\d{1,10})`(?!: operation not permitted)'
      - 'setgroups(?: failed)?: invalid argument'
      - 'failed to write sysctl (?P<sysctl>net.ipv4.ping_group_range)'
      - 'write to `/proc/sys/(?P<sysctl>net/ipv4/ping_group_range)`'
    message: a user or group ID lies outside the pod's range.
    source: observed

  - cause: runtime-unsupported
    blames: node
    patterns: ['cannot create gofer process.*namespace of type user']
    message: gVisor cannot run a pod in a user namespace.
    fix: &other-class Choose a RuntimeClass whose handler supports user namespaces
    source: google/gvisor#13303

  - cause: runtime-unsupported
    blames: node
    # The handler "" is the node's default. One that the node lacks would fail with host users too.
    patterns: ['RuntimeClass handler "[^"]+" does not support user namespaces(?!: the handler "[^"]+" is not known)']
    message: the handler of the pod's RuntimeClass does not support user namespaces on this node.
    fix: *other-class
    source: the kubelet's source

  - cause: runtime-unsupported
    blames: node
    patterns: ['(?:runtime|RuntimeClass handler "") does not support user namespaces']
    message: the node's container runtime does not support user namespaces.
    upgrade: {containerd: ["2.0"], cri-o: ["1.25"]}
    otherwise: Give the pod's runtime handler runc 1.2, crun 1.9 or later
    fix: &keep-off Keep the pod off this node
    source: the kubelet's source

  - cause: kubelet-gate-off
    blames: node
    patterns: ['feature gate "UserNamespacesSupport" is disabled']
    message: the node's kubelet has the UserNamespacesSupport gate off, and fails any pod that sets hostUsers.
    upgrade: {kubelet: ["1.33"]}
    fix: Turn the gate on
    source: the kubelet's source

  - cause: userns-disabled
    blames: node
    patterns: ['failed to start noop process for unshare: .*no space left on device']
    message: the node's sysctl user.max_user_namespaces is 0, as Talos and Bottlerocket ship it, or is used up.
    fix: Raise user.max_user_namespaces on the node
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
    fix: Run fewer such pods on the node, or drain it first and then widen the kubelet's subuid and subgid ranges
    source: the kubelet's source

  - cause: image-volume-at-run
    blames: image
    patterns: ['mkdirat \S*/run/secrets: permission denied']
    message: the image declares VOLUME /run, which this runtime makes unwritable in a user namespace.
    upgrade: {containerd: ["2.0.7", "2.1.5", "2.2.0"]}
    fix: Mount an emptyDir at /run
    source: containerd's releases of those numbers

  # These have no text of their own: they are what is left when the fault is not found in the pod.
  - cause: node-filesystem-no-idmap
    blames: node
    message: the node cannot idmap the files that it makes for every pod.
    upgrade: *kernel
    otherwise: Put the kubelet's and the runtime's directories on ext4, XFS or Btrfs
    fix: *keep-off
    source: Kubernetes documentation

  - cause: image-id-out-of-range
    blames: image
    message: the image names a user or group outside the pod's range, in USER or /etc/group.
    fix: "Set runAsUser and runAsGroup to at most 65535 with supplementalGroupsPolicy: Strict, or rebuild the image"
    source: observed

  - cause: snapshotter-unsupported
    blames: node
    message: the runtime's snapshotter shifts the image's owners twice, as SOCI's does.
    fix: Use the overlayfs snapshotter on this node
    source: public reports

# Start errors that a pod with host users gets too. Any other is "not recognised", which clears nothing.
unrelated:
  - 'executable file (?:\S+ )?not found'
  - 'the handler "[^"]+" is not known'
  - 'no runtime for "[^"]+" is configured'
  - 'cni plugin not initialized'
  - 'failed to get sandbox image'
  - '(?:failed to pull|pulling) image'
  - '(?:secret|configmap) "[^"]+" not found'
  - "couldn't find key"
  - 'container has runAsNonRoot and'
  - 'breaks non-root policy'
