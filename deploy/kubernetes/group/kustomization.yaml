# Three workers that share one volume, so that a new one starts from another's snapshot.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - target: {kind: PersistentVolumeClaim, name: freshrec-worker}
    patch: |
      - {op: replace, path: /spec/accessModes, value: [ReadWriteMany]}
  # A worker with changed model settings is not ready while an older one runs, so one old pod must
  # not wait for one new pod: the strategy stays Recreate.
  - target: {kind: Deployment, name: freshrec-worker}
    patch: |
      - {op: replace, path: /spec/replicas, value: 3}
