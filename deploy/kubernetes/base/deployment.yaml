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
          envFrom:
            - secretRef:
                name: wharfage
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
          readinessProbe:
            httpGet:
              path: /ready
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests:
              cpu: 500m
              memory: 512Mi
            limits:
              # Allow for each plugin's memory × concurrency, limits.in_flight and limits.compile_memory.
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/wharfage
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
        - name: archive
          persistentVolumeClaim:
            claimName: wharfage-archive
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
