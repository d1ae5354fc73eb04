image: registry.example.org/shop/web:1.4.2
replicas: 1
# false runs the pods in a user namespace.
hostUsers: true
podLabels: {}
