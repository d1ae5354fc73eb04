apiVersion: apps/v1
kind: Deployment
metadata:
  name: gallery
spec:
  selector:
    matchLabels: {app: gallery}
  template:
    metadata:
      labels: {app: gallery}
    spec:
      containers:
        - name: gallery
          image: registry.example.org/shop/gallery:2.0.1
          volumeMounts:
            - {name: photos, mountPath: /photos}
      volumes:
        - name: photos
          persistentVolumeClaim: {claimName: photos}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: photos
spec:
  storageClassName: shared
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
