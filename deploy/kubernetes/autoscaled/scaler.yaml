apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: wharfage
spec:
  scaleTargetRef:
    name: wharfage
  minReplicaCount: 2 # never 0: it is the hosts that report the depth
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          policies:
            - { type: Pods, value: 1, periodSeconds: 60 }
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # Every replica reports the whole depth, so a plain sum would grow with the replicas.
        # A queue with no route is another program's to consume.
        query: |
          sum(
            max by (queue) (wharfage_queue_messages{namespace="wharfage", role="work"})
            and on (queue) wharfage_messages_total{namespace="wharfage", task!=""}
          )
        threshold: "1000" # waiting messages for each replica, beyond those that it has prefetched
