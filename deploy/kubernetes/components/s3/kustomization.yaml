# Removes the shared volume, for a wharfage.toml whose archive.path is on S3.
# If the volume has files, read "Moving the archive to S3" in docs/deploying.md first.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - service-account.yaml

patches:
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: wharfage-archive
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: wharfage
      spec:
        template:
          spec:
            serviceAccountName: wharfage
            containers:
              - name: wharfage
                volumeMounts:
                  - { mountPath: /var/lib/wharfage/archive, $patch: delete }
            volumes:
              - { name: archive, $patch: delete }
