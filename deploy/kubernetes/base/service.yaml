apiVersion: v1
kind: Service
metadata:
  name: wharfage
spec:
  selector:
    app.kubernetes.io/name: wharfage
  # The dashboard's charts and plugins' logs are those of the replica that answers.
  sessionAffinity: ClientIP
  ports:
    - name: http
      port: 4100
      targetPort: http
