# Upgraded to the 6.8 hardware-enablement kernel and containerd 2.0.
apiVersion: v1
kind: Node
metadata:
  name: control-plane
  labels:
    kubernetes.io/hostname: control-plane
    kubernetes.io/os: linux
    node-role.kubernetes.io/control-plane: ""
spec:
  taints:
    - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
status:
  nodeInfo:
    operatingSystem: linux
    architecture: amd64
    osImage: Ubuntu 22.04.5 LTS
    kernelVersion: 6.8.0-60-generic
    containerRuntimeVersion: containerd://2.0.7
    kubeletVersion: v1.33.4
  runtimeHandlers:
    - {name: "", features: {userNamespaces: true}}
    - {name: runc, features: {userNamespaces: true}}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-1
  labels:
    kubernetes.io/hostname: worker-1
    kubernetes.io/os: linux
status:
  nodeInfo:
    operatingSystem: linux
    architecture: amd64
    osImage: Ubuntu 22.04.5 LTS
    kernelVersion: 6.8.0-60-generic
    containerRuntimeVersion: containerd://2.0.7
    kubeletVersion: v1.33.4
  runtimeHandlers:
    - {name: "", features: {userNamespaces: true}}
    - {name: runc, features: {userNamespaces: true}}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-2
  labels:
    kubernetes.io/hostname: worker-2
    kubernetes.io/os: linux
status:
  nodeInfo:
    operatingSystem: linux
    architecture: amd64
    osImage: Ubuntu 22.04.5 LTS
    kernelVersion: 6.8.0-60-generic
    containerRuntimeVersion: containerd://2.0.7
    kubeletVersion: v1.33.4
  runtimeHandlers:
    - {name: "", features: {userNamespaces: true}}
    - {name: runc, features: {userNamespaces: true}}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-3
  labels:
    kubernetes.io/hostname: worker-3
    kubernetes.io/os: linux
status:
  nodeInfo:
    operatingSystem: linux
    architecture: amd64
    osImage: Ubuntu 22.04.5 LTS
    kernelVersion: 6.8.0-60-generic
    containerRuntimeVersion: containerd://2.0.7
    kubeletVersion: v1.33.4
  runtimeHandlers:
    - {name: "", features: {userNamespaces: true}}
    - {name: runc, features: {userNamespaces: true}}
