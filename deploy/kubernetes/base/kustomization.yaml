# One worker and two readers, beside your own Kafka and Redis. docs/deployment.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: freshrec
resources: [worker.yaml, reader.yaml]
configMapGenerator: # its name holds a hash, so a changed setting restarts the pods
  - name: freshrec
    files: [freshrec.toml]
images:
  - {name: freshrec-worker, newName: registry.example.com/freshrec-worker, newTag: 0.1.0}
  - {name: freshrec-reader, newName: registry.example.com/freshrec-reader, newTag: 0.1.0}
