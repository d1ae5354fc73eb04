{{- $name := include "userns-guard.fullname" . -}}
{{- with .Values.certificates }}
{{- if eq .source "controller" }}
# Empty, for the controller to fill. The chart owns it so that uninstalling removes the key.
apiVersion: v1
kind: Secret
metadata:
  {{- include "userns-guard.metadata" (list $ "-tls" "webhook") | nindent 2 }}
type: Opaque
{{- else if eq .source "cert-manager" }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "userns-guard.metadata" (list $ "" "webhook") | nindent 2 }}
spec:
  secretName: {{ include "userns-guard.tlsSecret" $ }}
  dnsNames: [{{ include "userns-guard.host" $ }}]
  duration: {{ mul .lifetimeDays 24 }}h0m0s
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  usages: [digital signature, server auth]
  issuerRef: {{ .issuerRef | default (dict "name" (print $name "-ca")) | toJson }}
{{- if not .issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "userns-guard.metadata" (list $ "-self-signed" "webhook") | nindent 2 }}
spec:
  selfSigned: {}
---
# An authority that outlives the certificates and keeps its key, so that a renewal never races the caBundle.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "userns-guard.metadata" (list $ "-ca" "webhook") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }} CA
  secretName: {{ $name }}-ca
  duration: {{ mul .lifetimeDays 24 10 }}h0m0s
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "userns-guard.metadata" (list $ "-ca" "webhook") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-ca}
{{- end }}
{{- end }}
{{- end }}
