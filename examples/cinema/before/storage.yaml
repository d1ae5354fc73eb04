# Directories on each worker's XFS data disk. The API does not show that filesystem.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local-path
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: rancher.io/local-path
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: nfs
provisioner: nfs.csi.k8s.io
parameters: {server: 10.0.0.7, share: /}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: pvc-3f9
spec:
  storageClassName: local-path
  accessModes: [ReadWriteOnce]
  capacity: {storage: 20Gi}
  claimRef: {namespace: tickets, name: data-postgres-0}
  hostPath: {path: /opt/local-path-provisioner/pvc-3f9_tickets_data-postgres-0, type: DirectoryOrCreate}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: kubernetes.io/hostname, operator: In, values: [worker-1]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-postgres-0
  namespace: tickets
spec:
  storageClassName: local-path
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
  volumeName: pvc-3f9
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: pvc-5d2
spec:
  storageClassName: local-path
  accessModes: [ReadWriteOnce]
  capacity: {storage: 2Gi}
  claimRef: {namespace: tickets, name: data-redis-0}
  hostPath: {path: /opt/local-path-provisioner/pvc-5d2_tickets_data-redis-0, type: DirectoryOrCreate}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: kubernetes.io/hostname, operator: In, values: [worker-2]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-redis-0
  namespace: tickets
spec:
  storageClassName: local-path
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
  volumeName: pvc-5d2
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: pvc-7be
spec:
  storageClassName: local-path
  accessModes: [ReadWriteOnce]
  capacity: {storage: 5Gi}
  claimRef: {namespace: tickets, name: data-payment-queue-0}
  hostPath: {path: /opt/local-path-provisioner/pvc-7be_tickets_data-payment-queue-0, type: DirectoryOrCreate}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: kubernetes.io/hostname, operator: In, values: [worker-3]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-payment-queue-0
  namespace: tickets
spec:
  storageClassName: local-path
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
  volumeName: pvc-7be
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: pvc-81c
spec:
  storageClassName: nfs
  accessModes: [ReadWriteMany]
  capacity: {storage: 50Gi}
  claimRef: {namespace: tickets, name: posters}
  csi:
    driver: nfs.csi.k8s.io
    volumeHandle: 10.0.0.7#posters
    volumeAttributes: {server: 10.0.0.7, share: /posters}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: posters
  namespace: tickets
spec:
  storageClassName: nfs
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
  volumeName: pvc-81c
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: pvc-a46
spec:
  storageClassName: nfs
  accessModes: [ReadWriteMany]
  capacity: {storage: 10Gi}
  claimRef: {namespace: tickets, name: reports}
  csi:
    driver: nfs.csi.k8s.io
    volumeHandle: 10.0.0.7#reports
    volumeAttributes: {server: 10.0.0.7, share: /reports}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: reports
  namespace: tickets
spec:
  storageClassName: nfs
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
  volumeName: pvc-a46
