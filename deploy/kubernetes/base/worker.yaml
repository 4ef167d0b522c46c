apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: freshrec-worker
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: freshrec-worker
spec:
  replicas: 1 # for more, see ../group
  strategy: {type: Recreate} # one node at a time can mount the volume
  progressDeadlineSeconds: 1800 # a first start learns the whole topic
  selector:
    matchLabels: {app.kubernetes.io/name: freshrec, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: freshrec, app.kubernetes.io/component: worker}
    spec:
      enableServiceLinks: false # a Service's FRESHREC_* variables would look like settings
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120 # for its last snapshot
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: freshrec-worker
          env:
            - {name: FRESHREC_CONFIG, value: /etc/freshrec/freshrec.toml}
            - name: FRESHREC_METRICS_KEY
              valueFrom: {secretKeyRef: {name: freshrec, key: metrics-key}}
            - name: FRESHREC_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: freshrec, key: kafka-password, optional: true}}
            - name: FRESHREC_REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: freshrec, key: redis-password, optional: true}}
          ports:
            - {name: metrics, containerPort: 9108}
          # /healthz stays 200 while it loads, catches up or waits out an outage.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/freshrec, readOnly: true}
            - {name: tls, mountPath: /etc/freshrec-tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: state, mountPath: /var/lib/freshrec}
      volumes:
        - {name: settings, configMap: {name: freshrec}}
        - {name: tls, secret: {secretName: freshrec-tls, optional: true}}
        - {name: tmp, emptyDir: {}}
        - {name: state, persistentVolumeClaim: {claimName: freshrec-worker}}
