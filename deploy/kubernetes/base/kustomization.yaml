apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: wharfage

resources:
  - archive.yaml
  - deployment.yaml
  - disruption-budget.yaml
  - service.yaml

# The map's name has a hash of the file, so a change replaces the pods one by one.
configMapGenerator:
  - name: wharfage
    files: [wharfage.toml]

# No image is published. Name the one that you pushed.
images:
  - name: wharfage
    newName: wharfage
    newTag: 0.1.0
