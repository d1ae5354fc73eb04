# Five pods with claims: three on local-path, two on NFS.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
  namespace: tickets
spec:
  replicas: 1
  serviceName: postgres
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: postgres
          image: postgres:17
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: local-path
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
  namespace: tickets
spec:
  replicas: 1
  serviceName: redis
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: redis
          image: redis:7.4
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: local-path
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: payment-queue
  namespace: tickets
spec:
  replicas: 1
  serviceName: payment-queue
  selector:
    matchLabels: {app: payment-queue}
  template:
    metadata:
      labels: {app: payment-queue}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: payment-queue
          image: rabbitmq:4.1
          volumeMounts:
            - {name: data, mountPath: /var/lib/rabbitmq}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: local-path
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: posters
  namespace: tickets
spec:
  replicas: 1
  selector:
    matchLabels: {app: posters}
  template:
    metadata:
      labels: {app: posters}
    spec:
      containers:
        - name: posters
          image: registry.example/cinema/posters:4.2.0
          volumeMounts:
            - {name: posters, mountPath: /srv/posters}
      volumes:
        - name: posters
          persistentVolumeClaim: {claimName: posters}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reports
  namespace: tickets
spec:
  replicas: 1
  selector:
    matchLabels: {app: reports}
  template:
    metadata:
      labels: {app: reports}
    spec:
      containers:
        - name: reports
          image: registry.example/cinema/reports:4.2.0
          volumeMounts:
            - {name: reports, mountPath: /srv/reports}
      volumes:
        - name: reports
          persistentVolumeClaim: {claimName: reports}
