# Headless, so that each replica and the controller are scraped by themselves.
apiVersion: v1
kind: Service
metadata:
  {{- include "userns-guard.metadata" (list . "-metrics" "metrics") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "userns-guard.selector" (list .) | nindent 4 }}
  ports:
    - {name: ops, port: 8080, targetPort: ops}
