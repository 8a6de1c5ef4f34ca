apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wharfage
spec:
  maxUnavailable: 1
  # With the broker down no pod is ready, which must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: wharfage
