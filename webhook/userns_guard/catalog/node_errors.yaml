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
# On a node that nobody can change, `whereManaged` takes their place, or else `fix` if the node is not to blame.
errors:
  - cause: device-hook-failed
    blames: device
    patterns: ['error (?:running \w+|executing) hook(?>.*?nvidia).*(?:permission denied|operation not permitted)']
    message: the runtime hook that sets up the pod's GPU or other device fails in a user namespace.
    fix: Ask the vendor for a container toolkit that supports user namespaces
    source: public reports

  - cause: userns-not-permitted
    blames: node
    patterns: ['error (?:running \w+|executing) (?P<hook>hook).*permission denied']
    message: a runtime hook is denied access in the pod's user namespace, as on a node that runs in a container.
    fix: &real-node Run the pod on a node that is a virtual or real machine, and not rootless
    source: kubernetes-sigs/kind#4178

  - cause: userns-not-permitted
    blames: node
    patterns:
      - 'error mounting "(?:sysfs|proc)".*operation not permitted'
      - 'mount `(?:sysfs|proc)` to `[^`]*`: operation not permitted'
    message: the runtime may not mount sysfs or proc in the pod's user namespace, as on a node that runs in a container.
    fix: *real-node
    source: opencontainers/runc#5309

  - cause: userns-not-permitted
    blames: node
    patterns:
      - '(?:MOUNT_ATTR_IDMAP on|mount_setattr `(?!/proc\b|/sys\b)|unable to shift GID/UID)[^:]*: operation not permitted'
      - 'id-mapped mounts are not supported for rootless containers'
    message: the runtime may not make idmapped mounts, as on a node that runs in a container.
    fix: *real-node
    source: public reports

  - cause: userns-not-permitted
    blames: node
    patterns:
      - 'noop process for unshare: .*(?:operation not permitted|permission denied)'
      - '(?:unshare (?:user )?namespaces?|\bclone|unshare \(CLONE_NEWUSER\)|setns to target user namespace[^:]*): operation not permitted'
      - 'userns for \S+ id-mapping: .*operation not permitted'
      - 'failed to set effective UID'
      - 'cannot write [ug]id mappings(?!: \S*4294901760)'
      - '(?:failed to update |write to `|write `)(?:/proc/\d+/)?[ug]id_map'
      - 'failed to use new[ug]id map'
      - 'failed to become root in user namespace'
    message: the runtime may not make a user namespace with the pod's IDs, as on a rootless node.
    fix: *real-node
    source: the source of containerd, CRI-O, runc and crun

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
    patterns:
      - 'create mapped mount'
      - 'cannot mount layer \S+ shifting not enabled'
      - 'composefs is not supported in user namespaces'
      - 'a network file system with user namespaces is not supported'
    message: CRI-O cannot idmap the image on the filesystem that holds it.
    upgrade: *kernel
    otherwise: Put CRI-O's storage on ext4, XFS or Btrfs, without composefs
    source: the source of CRI-O's storage library

  - cause: node-filesystem-no-idmap
    blames: node
    patterns: ['(?:MOUNT_ATTR_IDMAP on|mount_setattr `)[^:]*: function not implemented']
    message: the node's kernel cannot make idmapped mounts.
    upgrade: *kernel
    fix: &keep-off Keep the pod off this node
    source: mount_setattr(2)

  - cause: volume-no-idmap
    blames: volume
    patterns:
      - 'failed to set MOUNT_ATTR_IDMAP on (?P<source>.+?): (?:invalid argument|(?:operation )?not supported)'
      # crun makes this call for other mounts too. Only its hint, or a volume at that path, shows that it was an idmap.
      - 'mount_setattr `(?P<target>[^`]+)`(?P<hint> \(maybe [^)]*\))?: (?:invalid argument|(?:operation )?not supported)'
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
      - 'user namespaces enabled, but no mapping found for [ug]id (?P<id>\d{1,10})'
      - '^(?!.*pull).*(?P<on_disk>potentially insufficient UIDs or GIDs) [^(]*\(requested (?:\d{1,4}:)?(?P<id>\d{1,10})'
      - '(?:unable to setup user|fchown std stream `\d+`): invalid argument'
      - 'write\b[^:]{0,40}(?P<sysctl>net.ipv4.ping_group_range)'
    message: a user or group ID lies outside the pod's range.
    source: observed; the source of CRI-O, runc and crun

  - cause: runtime-unsupported
    blames: node
    patterns: ['cannot create gofer process.*namespace of type user']
    message: gVisor cannot run a pod in a user namespace.
    fix: &other-class Choose a RuntimeClass whose handler supports user namespaces
    whereManaged: *other-class
    source: google/gvisor#13303

  - cause: runtime-unsupported
    blames: node
    # The handler "" is the node's default. One that the node lacks would fail with host users too.
    patterns: ['RuntimeClass handler "[^"]+" does not support user namespaces(?!: the handler "[^"]+" is not known)']
    message: the handler of the pod's RuntimeClass does not support user namespaces on this node.
    fix: *other-class
    whereManaged: *other-class
    source: the kubelet's source

  - cause: runtime-unsupported
    blames: node
    patterns:
      - '(?:runtime|RuntimeClass handler "") does not support user namespaces'
      - 'idmap mounts not yet supported'
    message: the node's container runtime does not support user namespaces.
    upgrade: {containerd: ["2.0"], cri-o: ["1.25"]}
    otherwise: Give the pod's runtime handler runc 1.2, crun 1.9 or later
    fix: *keep-off
    source: the kubelet's source; containerd 1.7's

  - cause: runtime-unsupported
    blames: node
    patterns:
      - 'idmap mounts specified but OCI runtime does not support them'
      - 'id-?map(?:ped)? mounts (?:are )?not supported'
      - 'mountExtensions\.idmap'
    message: the OCI runtime of the pod's runtime handler does not support idmapped mounts.
    fix: Give the handler runc 1.2, crun 1.9 or later
    source: the source of containerd and CRI-O

  - cause: kubelet-gate-off
    blames: node
    patterns: ['feature gate "UserNamespacesSupport" is disabled']
    message: the node's kubelet has the UserNamespacesSupport gate off, and fails any pod that sets hostUsers.
    upgrade: {kubelet: ["1.33"]}
    fix: Turn the gate on
    source: the kubelet's source

  - cause: userns-disabled
    blames: node
    patterns: ["user namespaces aren't enabled in the kernel"]
    message: the node's kernel was built without user namespaces.
    fix: Give the node a kernel with CONFIG_USER_NS
    source: runc's source

  - cause: userns-disabled
    blames: node
    patterns:
      - '(?:noop process for unshare|userns for \S+ id-mapping): .*no space left on device'
      - '(?:unshare (?:user |remaining )?namespaces?|\bclone|unshare \(CLONE_NEWUSER\)|fork for userns): no space left on device'
    message: the node's sysctl user.max_user_namespaces is 0, as Talos and Bottlerocket ship it, or is used up.
    fix: Raise user.max_user_namespaces on the node
    source: public reports

  - cause: last-id-range
    blames: moment
    patterns:
      - 'failed to start noop process for unshare: .*invalid argument'
      - 'cannot write [ug]id mappings: \S*4294901760'
    message: the kubelet handed out its very last ID range, which the kernel refuses.
    fix: Delete the pod, so that the next one gets another range
    source: public reports

  # Not CRI-O's "could not find enough available IDs", later "not enough unused IDs in user namespace". CRI-O picks IDs
  # only for its annotation userns-mode: auto, which it ignores when the kubelet gives a range for hostUsers: false.
  - cause: id-ranges-used-up
    blames: moment
    patterns:
      - 'could not find an empty slot to allocate a user namespace'
      - 'limit on count of pods with user namespaces exceeded'
    message: the kubelet has no ID range left for another pod.
    fix: Run fewer such pods on the node, or drain it first and then widen the kubelet's subuid and subgid ranges
    whereManaged: Run fewer such pods on the node
    source: the kubelet's source

  - cause: image-volume-at-run
    blames: image
    patterns: ['mkdirat \S*/run/secrets: permission denied']
    message: the image declares VOLUME /run, which this runtime makes unwritable in a user namespace.
    upgrade: {containerd: ["2.0.7", "2.1.5", "2.2.0"]}
    fix: Mount an emptyDir at /run
    source: containerd's releases of those numbers

  # These wrap another error, so they come after those that say more.
  - cause: snapshotter-unsupported
    blames: node
    patterns:
      - 'failed to (?:prepare|mount) idmapped overlay'
      - 'failed to (?:create idmapped mount|remap (?:lowerdir|snapshot)|do idmap to get host ID)'
      - 'unable to shift GID/UID'
      - 'ID-mapped (?:copy of )?layer'
    message: the runtime cannot idmap the image's layers on the filesystem that holds them.
    upgrade: *kernel
    otherwise: Put the runtime's root directory on ext4, XFS or Btrfs, and use its overlayfs snapshotter
    fix: *keep-off
    source: the source of containerd and of CRI-O's storage library

  - cause: userns-setup-failed
    blames: node
    patterns:
      - 'failed to set MOUNT_ATTR_IDMAP'
      - 'failed to (?:pin|get) user namespace|failed to get userns file descriptor'
      - 'failed to start noop process for unshare|kernel doesn.t support (?:pidfd|CLONE_PIDFD)'
      - 'user namespace config(?:uration: | for sandbox is different)|only one (?:[ug]id mapping|mapping line)'
      - '(?:unsupported user namespace|invalid userns) mode|userns requested but no userns mappings'
      - 'userns for \S+ id-mapping|mappings for userns|error spawning mount remapping thread'
      - 'user namespaces enabled, but|user namespace mappings specified, but|id-mapped mounts (?:must|are only)'
      - 'setns to target user namespace|unshare user namespace|invalid mappings specified for the mount'
      - 'host ID \d+ cannot be mapped to a container ID'
    message: the runtime failed while it set up the pod's user namespace.
    fix: Run `userns-guard probe node` on the node, and upgrade its container runtime if that fails too
    source: the source of containerd, CRI-O, runc and crun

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

# Start errors that a pod with host users gets too, by what failed. The errors above come first, as these may wrap them.
# Any other error is "not recognised", which clears nothing.
unrelated:
  image:
    - 'failed to get sandbox image'
    - '(?:failed to pull(?: and unpack)?|pulling) image'
    - 'image "[^"]+" is not present with pull policy'
  network:
    - 'failed to (?:setup|destroy) network for sandbox'
    - 'failed to (?:create|set up) (?:pod network sandbox|sandbox container \S+ network)'
    - 'failed to assign an IP address|no IP addresses available|plugin type="[^"]*".* failed \(add\)'
    - 'cni (?:plugin not initialized|config uninitialized)|no CNI configuration file|network is not ready'
  volume:
    - '(?:Mount|Attach|Map)Volume\.\w+ failed'
    - 'Multi-Attach error|unable to attach or mount volumes'
    - 'failed to (?:prepare subPath|create subPath directory)'
  configuration:
    - '(?:secret|configmap|serviceaccount)s? "[^"]+" not found'
    - "couldn't find key"
    - 'failed to sync (?:secret|configmap) cache|services have not yet been read at least once'
    - 'container has runAsNonRoot and|breaks non-root policy'
    - 'cannot load seccomp profile|apparmor profile not found'
  command:
    - 'executable file (?:\S+ )?not found|no command specified|exec format error'
    - 'exec: "[^"]+": stat \S+ no such file or directory'
  runtime:
    - 'the handler "[^"]+" is not known|no runtime for "[^"]+" is configured|failed to find runtime handler'
    - 'dial unix \S+(?:containerd|crio)\.sock: connect:'
