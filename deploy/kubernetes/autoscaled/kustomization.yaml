# The base, scraped by the Prometheus Operator and scaled by KEDA.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: wharfage

resources:
  - ../base
  - pod-monitor.yaml
  - scaler.yaml
