apiVersion: apps/v1
kind: Deployment
metadata:
  name: wharfage
  labels:
    app.kubernetes.io/name: wharfage
spec:
  # No `replicas`, so that applying this again does not undo kubectl scale or the scaler.
  selector:
    matchLabels:
      app.kubernetes.io/name: wharfage
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: wharfage
    spec:
      terminationGracePeriodSeconds: 45 # longer than limits.drain
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # or each start would walk the whole archive
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: wharfage
      containers:
        - name: wharfage
          image: wharfage
          args: [run, --log-format, json]
          ports:
            - name: http
              containerPort: 4100
          # It answers while plugins compile and while the broker is down, so no startup probe is needed.
          livenessProbe:
            httpGet:
              path: /live
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # It passes once the host has been ready, and goes on passing while the broker is down. So bad
          # broker settings stop a rollout, but an outage leaves the dashboard in the Service.
          readinessProbe:
            httpGet:
              path: /serving
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests:
              cpu: 500m
              memory: 512Mi
              # The cache takes 40 MB for each Python or JavaScript plugin, and up to 1 GiB of unused files.
              ephemeral-storage: 2Gi
            limits:
              # Plugins get half, as limits.plugin_memory. The rest must cover limits.compile_memory,
              # limits.in_flight and the host itself.
              memory: 6Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/wharfage
              readOnly: true
            # The next two change while the host runs. With subPath they would not.
            - name: partners
              mountPath: /etc/wharfage/partners
              readOnly: true
            - name: secrets
              mountPath: /run/secrets/wharfage
              readOnly: true
            - name: archive
              mountPath: /var/lib/wharfage/archive
            - name: cache
              mountPath: /var/cache/wharfage
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: config
          configMap:
            name: wharfage
        # This is not optional, because deleting an optional ConfigMap would remove every partner's routes.
        - name: partners
          configMap:
            name: wharfage-partners
        - name: secrets
          secret:
            secretName: wharfage
            defaultMode: 0440
        - name: archive
          persistentVolumeClaim:
            claimName: wharfage-archive
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
