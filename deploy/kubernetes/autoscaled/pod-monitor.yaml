apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: wharfage
  # Add the labels that your Prometheus selects monitors by, such as `release`.
spec:
  jobLabel: app.kubernetes.io/name # the rules expect job="wharfage"
  selector:
    matchLabels:
      app.kubernetes.io/name: wharfage
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: 15s
      authorization:
        credentials:
          name: wharfage
          key: METRICS_TOKEN
