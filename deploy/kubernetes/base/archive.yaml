apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: wharfage-archive
spec:
  # Replicas share it. Set storageClassName if the default class cannot be shared, as block storage cannot.
  # On a cluster of one node, ReadWriteOnce will do.
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
