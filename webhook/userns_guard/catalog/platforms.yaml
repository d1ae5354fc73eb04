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

# These pass every version check, yet ship user.max_user_namespaces=0. (their source)
offByDefault: [Talos, Bottlerocket]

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
