# Which filesystem a driver gives a pod, and whether the kernel can idmap it.
#
# `source` says how we know. "Red Hat" is the user-namespace column of its table of supported CSI drivers (OpenShift
# 4.21). "general knowledge" was not checked against the driver's source.

# idmap: supported, never or unproven. kernel: the first Linux that can idmap it at all.
filesystems:
  ext4: {title: ext4, aliases: [ext2, ext3], idmap: supported, kernel: "5.12", source: mount_setattr(2)}
  xfs: {title: XFS, idmap: supported, kernel: "5.12", source: mount_setattr(2)}
  fat: {title: FAT, aliases: [vfat], idmap: supported, kernel: "5.12", source: mount_setattr(2)}
  btrfs: {title: Btrfs, idmap: supported, kernel: "5.15", source: mount_setattr(2)}
  ntfs3: {title: NTFS, idmap: supported, kernel: "5.15", source: mount_setattr(2)}
  f2fs: {title: F2FS, idmap: supported, kernel: "5.18", source: mount_setattr(2)}
  erofs: {title: EROFS, idmap: supported, kernel: "5.19", source: mount_setattr(2)}
  squashfs: {title: SquashFS, idmap: supported, kernel: "6.2", source: mount_setattr(2)}
  tmpfs: {title: tmpfs, idmap: supported, kernel: "6.3", source: mount_setattr(2)}
  hugetlbfs: {title: hugetlbfs, idmap: supported, kernel: "6.9", source: mount_setattr(2)}
  image:
    title: an image volume
    idmap: supported
    containerd: ["2.1.7", "2.2.2", "2.3.0"]  # the first of each release line
    source: containerd/containerd#12812
  nfs: {title: NFS, aliases: [nfs3, nfs4], idmap: never, source: Kubernetes documentation; Red Hat}
  smb: {title: SMB, aliases: [cifs, smb3], idmap: never, source: Red Hat}
  file-share: {title: SMB or NFS, idmap: never, source: Red Hat}
  lustre: {title: Lustre, idmap: never, source: Lustre's source}
  fuse-no-idmap: {title: FUSE without idmap support, idmap: never, source: awslabs/mountpoint-s3#1835}
  proc: {title: procfs, idmap: never, source: observed on Linux 7.3}
  sysfs: {title: sysfs, idmap: never, source: observed on Linux 7.3}
  devtmpfs: {title: devtmpfs, idmap: never, source: observed on Linux 7.3}
  cgroup: {title: cgroupfs, aliases: [cgroup2], idmap: never, source: observed on Linux 7.3}
  bpffs: {title: bpffs, aliases: [bpf], idmap: never, source: observed on Linux 7.3}
  devpts: {title: devpts, idmap: never, source: observed on Linux 7.3}
  ramfs: {title: ramfs, idmap: never, source: observed on Linux 7.3}
  cephfs:
    title: CephFS
    aliases: [ceph]
    idmap: unproven
    kernel: "6.7"
    doubt: with a Ceph server older than Reef it mounts, and writes fail
    source: ceph/ceph-csi#5440; Red Hat says no
  fuse:
    title: FUSE
    idmap: unproven
    kernel: "6.12"
    doubt: each FUSE daemon must opt in to idmapped mounts
    source: awslabs/mountpoint-s3#1835
  zfs:
    title: a ZFS dataset
    idmap: unproven
    doubt: it needs OpenZFS 2.2, which the API does not show
    source: OpenZFS's source
  node-directory:
    title: a directory on the node
    idmap: unproven
    doubt: the API does not show the filesystem under it
    source: public reports; usually ext4 or XFS, but overlayfs on kind-like nodes
  cluster-filesystem:
    title: a cluster filesystem
    aliases: [gpfs, beegfs, weka, wekafs, gfs2, ocfs2, 9p]
    idmap: unproven
    doubt: it is on no list of filesystems that can be idmapped
    source: on no list
  unknown:
    title: of an unknown filesystem
    idmap: unproven
    doubt: the API does not show what this driver mounts
    source: the default

# The first entry whose driver and every condition match decides. `block` is a disk formatted with the volume's fsType,
# ext4 when that is empty. Any other entry outranks fsType, as provisioners stamp ext4 on file shares.
drivers:
  # Decided by name
  - driver:
      - ebs.csi.aws.com
      - pd.csi.storage.gke.io
      - disk.csi.azure.com
      - cinder.csi.openstack.org
      - vpc.block.csi.ibm.io
      - topolvm.io
      - "*rbd.csi.ceph.com"
    filesystem: block
    source: Red Hat
  - driver:
      - ebs.csi.eks.amazonaws.com
      - csi.hetzner.cloud
      - dobs.csi.digitalocean.com
      - linodebs.csi.linode.com
      - block.csi.vultr.com
      - csi.scaleway.com
      - csi.exoscale.com
      - csi.cloudscale.ch
      - blockvolume.csi.oraclecloud.com
      - diskplugin.csi.alibabacloud.com
      - com.tencent.cloud.csi.cbs
      - local.csi.openebs.io
      - io.openebs.csi-mayastor
      - csi.proxmox.sinextra.dev
      - csi.ovirt.org
      - "*nvmeof.csi.ceph.com"
    filesystem: block
    source: general knowledge
  - driver: [efs.csi.aws.com, filestore.csi.storage.gke.io, nfs.manila.csi.openstack.org]
    filesystem: nfs
    source: Red Hat
  - driver: [nfs.csi.k8s.io, "*nfs.csi.ceph.com", "*nfs-subdir-external-provisioner", "*nfs-server-provisioner"]
    filesystem: nfs
    source: the driver's source
  - driver:
      - fsx.openzfs.csi.aws.com
      - fss.csi.oraclecloud.com
      - csi-isilon.dellemc.com
      - csi.vastdata.com
      - nasplugin.csi.alibabacloud.com
      - com.tencent.cloud.csi.cfs
      - openebs.io/nfsrwx
    filesystem: nfs
    source: general knowledge
  - {driver: smb.csi.k8s.io, filesystem: smb, source: Red Hat}
  - driver: file.csi.azure.com
    when: {fsType: ["ext*", xfs]}
    filesystem: unknown
    source: Red Hat; such an fsType makes a disk image on the share
  - {driver: file.csi.azure.com, when: {parameters: {fsType: ["ext*", xfs]}}, filesystem: unknown, source: Red Hat}
  - {driver: file.csi.azure.com, filesystem: file-share, source: Red Hat}
  - driver: [fsx.csi.aws.com, filecache.csi.aws.com, azurelustre.csi.azure.com, lustre.csi.storage.gke.io]
    filesystem: lustre
    source: general knowledge
  - {driver: s3.csi.aws.com, filesystem: fuse-no-idmap, source: "the driver's source, August 2026"}
  - driver:
      - gcsfuse.csi.storage.gke.io
      - csi.juicefs.com
      - seaweedfs-csi-driver
      - csi.cubefs.com
      - ossplugin.csi.alibabacloud.com
      - org.gluster.glusterfs
    filesystem: fuse
    source: general knowledge
  - driver: [secrets-store.csi.k8s.io, csi.cert-manager.io, spiffe.csi.cert-manager.io, csi.spiffe.io]
    filesystem: tmpfs
    source: the driver's source
  - driver:
      - rancher.io/local-path
      - openebs.io/local
      - k8s.io/minikube-hostpath
      - microk8s.io/hostpath
      - hostpath.csi.k8s.io
      - kubernetes.io/no-provisioner
    filesystem: node-directory
    source: general knowledge

  # Decided by more than the name
  - {driver: driver.longhorn.io, when: {parameters: {migratable: ["true"]}}, filesystem: block, source: &read the driver's source}
  - {driver: driver.longhorn.io, when: {accessModes: &shared [ReadWriteMany, ReadOnlyMany]}, filesystem: nfs, source: *read}
  - {driver: driver.longhorn.io, when: {parameters: {share: ["true"]}}, filesystem: nfs, source: *read}
  - {driver: driver.longhorn.io, filesystem: block, source: *read}

  - {driver: csi.vsphere.vmware.com, when: {parameters: {type: [vSphere CNS File Volume]}}, filesystem: nfs, source: *read}
  - {driver: csi.vsphere.vmware.com, when: {parameters: {type: [vSphere CNS Block Volume]}}, filesystem: block, source: *read}
  - {driver: csi.vsphere.vmware.com, when: {bound: false, accessModes: *shared}, filesystem: nfs, source: *read}
  - {driver: csi.vsphere.vmware.com, when: {accessModes: *shared}, filesystem: unknown, source: *read}
  - {driver: csi.vsphere.vmware.com, filesystem: block, source: *read}

  - driver: linstor.csi.linbit.com
    when: {parameters: {linstor.csi.linbit.com/nfs-export: ["?*"]}}
    filesystem: nfs
    source: *read
  - {driver: linstor.csi.linbit.com, when: {bound: false, accessModes: [ReadWriteMany]}, filesystem: nfs, source: *read}
  - {driver: linstor.csi.linbit.com, filesystem: block, source: *read}

  - {driver: csi.trident.netapp.io, when: {parameters: {protocol: [file]}}, filesystem: file-share, source: *read}
  - {driver: csi.trident.netapp.io, when: {parameters: {protocol: [block]}}, filesystem: block, source: *read}
  - driver: csi.trident.netapp.io
    when: {parameters: {backendType: ["ontap-nas*", azure-netapp-files, google-cloud-netapp-volumes]}}
    filesystem: file-share
    source: *read
  - {driver: csi.trident.netapp.io, when: {parameters: {backendType: ["*-san*"]}}, filesystem: block, source: *read}

  - {driver: csi.san.synology.com, when: {parameters: {protocol: [smb]}}, filesystem: smb, source: *read}
  - {driver: csi.san.synology.com, when: {parameters: {protocol: [nfs]}}, filesystem: nfs, source: *read}
  - {driver: csi.san.synology.com, when: {parameters: {protocol: [iscsi, ""]}}, filesystem: block, source: *read}

  - driver: &cephfs ["*cephfs.csi.ceph.com", cephfs.manila.csi.openstack.org]
    when: {parameters: {mounter: [fuse]}}
    filesystem: fuse
    source: *read
  - {driver: *cephfs, filesystem: cephfs, source: *read}

  - {driver: blob.csi.azure.com, when: {parameters: {protocol: [nfs, aznfs]}}, filesystem: nfs, source: *read}
  - {driver: blob.csi.azure.com, filesystem: fuse, source: *read}

  # `block` with fsType zfs is a dataset too.
  - {driver: zfs.csi.openebs.io, when: {parameters: {fstype: [zfs]}}, filesystem: zfs, source: *read}
  - {driver: zfs.csi.openebs.io, filesystem: block, source: *read}

  - driver: &block-or-nfs
      - pxd.portworx.com
      - kubernetes.io/portworx-volume
      - csi.hpe.com
      - csi.nutanix.com
      - csi-powerstore.dellemc.com
      - csi-unity.dellemc.com
      - driver.harvesterhci.io
    when: {accessModes: *shared}
    filesystem: unknown
    source: &known general knowledge
  - {driver: *block-or-nfs, when: {mountOptions: ["nfsvers=*"]}, filesystem: unknown, source: *known}
  - {driver: *block-or-nfs, when: {parameters: {shared: ["true"]}}, filesystem: unknown, source: *known}
  - {driver: *block-or-nfs, when: {parameters: {sharedv4: ["true"]}}, filesystem: unknown, source: *known}
  - {driver: *block-or-nfs, when: {parameters: {nfsResources: ["true"]}}, filesystem: unknown, source: *known}
  - {driver: *block-or-nfs, when: {parameters: {storageType: [NutanixFiles]}}, filesystem: unknown, source: *known}
  - {driver: *block-or-nfs, when: {parameters: {backend: [pure_file, pure_fa_file]}}, filesystem: unknown, source: *known}
  - {driver: *block-or-nfs, when: {parameters: {protocol: [nfs]}}, filesystem: unknown, source: *known}
  - {driver: *block-or-nfs, filesystem: block, source: *known}

  # Sources that are built into Kubernetes
  - {driver: kubernetes.io/nfs, filesystem: nfs, source: &in-tree the Kubernetes API}
  - {driver: kubernetes.io/azure-file, filesystem: smb, source: *in-tree}
  - {driver: kubernetes.io/cephfs, filesystem: cephfs, source: *in-tree}
  - {driver: kubernetes.io/glusterfs, filesystem: fuse, source: *in-tree}
  - {driver: kubernetes.io/flex-volume, filesystem: unknown, source: *in-tree}
  - {driver: kubernetes.io/local, when: {fsType: ["?*"]}, filesystem: block, source: *in-tree}
  - {driver: [kubernetes.io/local, kubernetes.io/host-path], filesystem: node-directory, source: *in-tree}
  - driver:
      - kubernetes.io/iscsi
      - kubernetes.io/fc
      - kubernetes.io/rbd
      - kubernetes.io/aws-ebs
      - kubernetes.io/gce-pd
      - kubernetes.io/azure-disk
      - kubernetes.io/cinder
      - kubernetes.io/vsphere-volume
      - kubernetes.io/photon-persistent-disk
    filesystem: block
    source: *in-tree

  # democratic-csi, which takes any name
  - {driver: "*", when: {parameters: {node_attach_driver: [iscsi, nvmeof]}}, filesystem: block, source: &democratic democratic-csi's source}
  - {driver: "*", when: {parameters: {node_attach_driver: [nfs]}}, filesystem: nfs, source: *democratic}
  - {driver: "*", when: {parameters: {node_attach_driver: [smb]}}, filesystem: smb, source: *democratic}
  - {driver: "*", when: {parameters: {node_attach_driver: [lustre]}}, filesystem: lustre, source: *democratic}

  # What gives an unknown driver away
  - {driver: "*", when: {fsType: [nfs, nfs4]}, filesystem: nfs, source: mount(8)}
  - {driver: "*", when: {mountOptions: ["nfsvers=*"]}, filesystem: nfs, source: mount(8)}
  - {driver: "*", when: {fsType: [cifs]}, filesystem: smb, source: mount(8)}

# Paths on a node whose filesystem is known, with all below them; the longest that matches decides.
hostPaths:
  /proc: proc
  /sys: sysfs
  /sys/fs/bpf: bpffs
  /sys/fs/cgroup: node-directory  # tmpfs under cgroup v1, where it starts
  /sys/fs/cgroup/*: cgroup
  /dev: devtmpfs
  /dev/pts: devpts
  /dev/shm: node-directory
  /dev/hugepages*: node-directory  # one mount for each size of page
  /dev/log: node-directory  # usually a link to a socket under /run
