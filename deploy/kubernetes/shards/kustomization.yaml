# Four shards of one worker each, on the shared volume of ../group. docs/growth.md has the steps.
# To split again, replace each 4 with a multiple and apply: the new name leaves the old pods running.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../group]
patches:
  - target: {kind: Deployment, name: freshrec-worker}
    patch: |
      - {op: replace, path: /metadata/name, value: freshrec-worker-of-4}
      - {op: replace, path: /spec/replicas, value: 4}
      - {op: add, path: /spec/selector/matchLabels/shards, value: "4"}
      - {op: add, path: /spec/template/metadata/labels/shards, value: "4"}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: FRESHREC_SHARDS, value: "4"}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value:
          name: FRESHREC_SHARD
          valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
      - {op: replace, path: /kind, value: StatefulSet}
      - {op: remove, path: /spec/strategy}
      - {op: remove, path: /spec/progressDeadlineSeconds}
      - {op: add, path: /spec/serviceName, value: freshrec-worker}
      # A new shard is not ready until all have caught up, so none may wait for another.
      - {op: add, path: /spec/podManagementPolicy, value: Parallel}
      # Workers with different model settings refuse to run together, so you delete all at once.
      - {op: add, path: /spec/updateStrategy, value: {type: OnDelete}}
