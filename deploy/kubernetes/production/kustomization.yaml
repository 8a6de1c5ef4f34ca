# The base with its archive on S3, TLS and single sign-on. To do without a component, delete it here,
# and change its tables in wharfage.toml back to what the base has.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: wharfage

resources:
  - ../base # or ../autoscaled

components:
  - ../components/s3
  - ../components/tls

configMapGenerator:
  - name: wharfage
    behavior: replace
    files: [wharfage.toml]
