# The posters Deployment with one line added. The API server accepts it; its pod would never start.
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
      hostUsers: false
      containers:
        - name: posters
          image: registry.example/cinema/posters:4.2.0
          volumeMounts:
            - {name: posters, mountPath: /srv/posters}
      volumes:
        - name: posters
          persistentVolumeClaim: {claimName: posters}
