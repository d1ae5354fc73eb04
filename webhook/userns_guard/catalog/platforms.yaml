# What a node needs for user namespaces, and what platforms call things.

# Tokens and Secrets are on tmpfs, which Linux can idmap from 6.3. (Kubernetes documentation)
kernel: "6.3"
# A pod that mounts no tmpfs needs only this. (KEP-127; seen to start on 6.1)
kernelWithoutTmpfs: "5.19"
# Enterprise Linux 9 has the former backported into 5.14 from this minor release. (Red Hat's documentation)
enterpriseLinuxMinor: 4

# The first version with support; null where none has it. (Kubernetes documentation; cri-dockerd's source)
runtimes: {containerd: "2.0", cri-o: "1.25", docker: null}

# The feature is in beta from `kubelet`, and on by default from `kubeletByDefault`. (KEP-127)
kubelet: "1.30"
kubeletByDefault: "1.33"

# These pass every version check and still fail some or all such pods, so they are unproven. Of entries with the
# same reason, the first that matches counts. `managedBy` names a platform whose nodes nobody can upgrade or configure.
caveats:
  - osImage: "*Talos*"
    reason: Talos ships with user.max_user_namespaces=0
    sysctlFix: Raise user.max_user_namespaces under machine.sysctls in the node's configuration
    source: its source
  - label: [eks.amazonaws.com/compute-type, auto]
    reason: &bottlerocket Bottlerocket ships with user.max_user_namespaces=0
    managedBy: EKS Auto Mode
    sysctlFix: &auto-mode >-
      Run the pod on a managed node group, as EKS Auto Mode has no setting for sysctls,
      or raise user.max_user_namespaces with a privileged DaemonSet
    source: &roadmap aws/containers-roadmap#2797; coder/envbox#175
  - osImage: "*Bottlerocket*EKS Auto*"
    reason: *bottlerocket
    managedBy: EKS Auto Mode
    sysctlFix: *auto-mode
    source: *roadmap
  - osImage: "*Bottlerocket*"
    reason: *bottlerocket
    sysctlFix: Raise user.max_user_namespaces under settings.kernel.sysctl in the node's configuration
    source: its source
  - provider: kind://
    reason: it is a kind node, which runs in a container
    inContainer: true
    source: kubernetes-sigs/kind#4178; opencontainers/runc#5309
  - osImage: K3s *
    reason: it runs in a container, as k3d's nodes do
    inContainer: true
    source: the os-release of the rancher/k3s image
  - label: [minikube.k8s.io/*, "*"]
    notOsImage: Buildroot*  # its virtual machine
    reason: it is a minikube node, which runs in a container with the docker driver
    inContainer: true
    source: public reports
  - label: [cloud.google.com/gke-image-streaming, "true"]
    reason: GKE Image Streaming is reported to fail such pods
    source: open-policy-agent/opa#8445
  - label: [eks.amazonaws.com/compute-type, fargate]
    reason: Fargate is reported to have user namespaces switched off
    managedBy: Fargate
    source: containers/buildah#6718

# Taints that come and go as nodes start and drain. Counting them would turn a Pending pod into a refused one.
# (Karpenter's pkg/scheduling/taints.go; general knowledge)
transientTaints:
  - node.kubernetes.io/*
  - node.cloudprovider.kubernetes.io/*
  - ToBeDeletedByClusterAutoscaler
  - startup-taint.cluster-autoscaler.kubernetes.io/*
  - ignore-taint.cluster-autoscaler.kubernetes.io/*
  - readiness.k8s.io/*
  - node.cluster.x-k8s.io/uninitialized
  - cloud.google.com/impending-node-termination
  - aws-node-termination-handler/*
  - karpenter.sh/disrupted
  - karpenter.sh/disruption
  - karpenter.sh/unregistered
  - "*/agent-not-ready"

# Schedulers that make a new node for each pod, so that today's nodes say nothing of it. (EKS documentation)
nodePerPodSchedulers: [fargate-scheduler]

# Labels that name a node's pool; the first that it has counts. (general knowledge)
poolLabels:
  - karpenter.sh/nodepool
  - eks.amazonaws.com/nodegroup
  - alpha.eksctl.io/nodegroup-name
  - cloud.google.com/gke-nodepool
  - kubernetes.azure.com/agentpool
  - agentpool
  - doks.digitalocean.com/node-pool
  - lke.linode.com/pool-id
  - kops.k8s.io/instancegroup
  - worker.gardener.cloud/pool
  - hypershift.openshift.io/nodePool
  - node-pool
  - nodepool
  - pool

# Extended resources that count something, and hand the pod no device. (general knowledge)
notDevices:
  - kubernetes.io/*
  - vpc.amazonaws.com/pod-eni
  - vpc.amazonaws.com/PrivateIPv4Address
  - networking.gke.io.networks/*
  - management.workload.openshift.io/*

# RuntimeClasses and handlers that hand out GPUs with no resource request. (public reports)
gpuRuntimes: ["*nvidia*"]

# Images that run containers of their own, as FOLDER/NAME:TAG, so that a mirror's copy matches too. Those under
# privilegedImages often serve as a mere client, and count only in a privileged container. (moby/moby#45378)
nestedRuntimes:
  - name: Docker
    images: ["*:dind*", "*:*-dind*", "*/dind:*", "*/dind-rootless:*", "*-dind:*", "*-dind-rootless:*"]
    privilegedImages: ["*/docker:*"]
  - name: BuildKit
    images: ["*/buildkit:*", "*/buildkitd:*", "*/buildkit-rootless:*"]
  - name: Podman
    images: ["*/podman:*", "podman/stable:*", "podman/testing:*", "podman/upstream:*"]
  - name: Buildah
    images: ["*/buildah:*", "buildah/stable:*", "buildah/testing:*", "buildah/upstream:*"]
  - name: a Kubernetes node
    images: ["kindest/node:*"]
    privilegedImages: ["*/k3s:*"]
