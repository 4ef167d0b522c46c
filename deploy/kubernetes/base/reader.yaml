apiVersion: v1
kind: Service
metadata:
  name: freshrec
spec:
  selector: {app.kubernetes.io/name: freshrec, app.kubernetes.io/component: reader}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: freshrec-reader
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: freshrec, app.kubernetes.io/component: reader}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: freshrec-reader
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: freshrec, app.kubernetes.io/component: reader}
  template:
    metadata:
      labels: {app.kubernetes.io/name: freshrec, app.kubernetes.io/component: reader}
    spec:
      enableServiceLinks: false # a Service's FRESHREC_* variables would look like settings
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: freshrec, app.kubernetes.io/component: reader}
      containers:
        - name: reader
          image: freshrec-reader
          env:
            - {name: FRESHREC_CONFIG, value: /etc/freshrec/freshrec.toml}
            - name: FRESHREC_READ_KEY
              valueFrom: {secretKeyRef: {name: freshrec, key: read-key}}
            - name: FRESHREC_WRITE_KEY
              valueFrom: {secretKeyRef: {name: freshrec, key: write-key, optional: true}}
            - name: FRESHREC_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: freshrec, key: kafka-password, optional: true}}
            - name: FRESHREC_REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: freshrec, key: redis-password, optional: true}}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # requests keep coming until every node has dropped this pod
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/freshrec, readOnly: true}
            - {name: tls, mountPath: /etc/freshrec-tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: freshrec}}
        - {name: tls, secret: {secretName: freshrec-tls, optional: true}}
        - {name: tmp, emptyDir: {}}
