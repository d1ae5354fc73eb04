apiVersion: apps/v1
kind: Deployment
metadata:
  name: thumbnailer
spec:
  selector:
    matchLabels: {app: thumbnailer}
  template:
    metadata:
      labels: {app: thumbnailer}
    spec:
      containers:
        - name: thumbnailer
          image: registry.example.org/shop/thumbnailer:2.0.1
