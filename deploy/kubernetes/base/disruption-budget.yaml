apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wharfage
spec:
  maxUnavailable: 1
  # A pod that starts while the broker is down is not ready, and must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: wharfage
