# Thirteen pods that keep no data.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: tickets
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: registry.example/cinema/web:4.2.0
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
  namespace: tickets
spec:
  replicas: 3
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: api
          image: registry.example/cinema/api:4.2.0
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: seats
  namespace: tickets
spec:
  replicas: 2
  selector:
    matchLabels: {app: seats}
  template:
    metadata:
      labels: {app: seats}
    spec:
      containers:
        - name: seats
          image: registry.example/cinema/seats:4.2.0
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: payments
  namespace: tickets
spec:
  replicas: 2
  selector:
    matchLabels: {app: payments}
  template:
    metadata:
      labels: {app: payments}
    spec:
      containers:
        - name: payments
          image: registry.example/cinema/payments:4.2.0
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: search
  namespace: tickets
spec:
  replicas: 2
  selector:
    matchLabels: {app: search}
  template:
    metadata:
      labels: {app: search}
    spec:
      containers:
        - name: search
          image: registry.example/cinema/search:4.2.0
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mailer
  namespace: tickets
spec:
  replicas: 1
  selector:
    matchLabels: {app: mailer}
  template:
    metadata:
      labels: {app: mailer}
    spec:
      containers:
        - name: mailer
          image: registry.example/cinema/mailer:4.2.0
