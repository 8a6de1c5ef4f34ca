# Mounts the Secret `wharfage-tls`, for a wharfage.toml with [admin.tls]. The port then speaks only
# HTTPS, so the probes and the scrape must too.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: wharfage
      spec:
        template:
          spec:
            containers:
              - name: wharfage
                livenessProbe:
                  httpGet: { scheme: HTTPS }
                readinessProbe:
                  httpGet: { scheme: HTTPS }
                volumeMounts:
                  - name: tls
                    mountPath: /run/secrets/wharfage-tls
                    readOnly: true
            volumes:
              - name: tls
                secret:
                  secretName: wharfage-tls
                  defaultMode: 0440
  - target: { kind: Service, name: wharfage }
    patch: |
      - { op: add, path: /spec/ports/0/appProtocol, value: https }
  # This applies only on top of `autoscaled`. Set serverName to a name in the certificate. For a
  # private authority, add `ca: { secret: { name: wharfage-tls, key: ca.crt } }` beside it.
  - target: { kind: PodMonitor, name: wharfage }
    patch: |
      - { op: add, path: /spec/podMetricsEndpoints/0/scheme, value: https }
      - { op: add, path: /spec/podMetricsEndpoints/0/tlsConfig, value: { serverName: wharfage.example.com } }
