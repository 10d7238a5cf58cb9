apiVersion: v1
kind: Namespace
metadata:
  name: triaged
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# The lab has no provisioner. Unlike a hostPath, a local volume is given to the pod's fsGroup, as a cloud disk is.
apiVersion: v1
kind: PersistentVolume
metadata: {name: triaged}
spec:
  capacity: {storage: 2Gi}
  accessModes: [ReadWriteOnce]
  local: {path: "@DISK@"}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-1]}]}]
