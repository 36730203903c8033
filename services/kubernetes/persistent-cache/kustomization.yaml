# Keeps a line's compiled kernels and self-trained model when its pod is replaced.
# A storage class that is local to a node ties the line to that node.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata:
        name: linesim
      spec:
        template:
          spec:
            volumes: [{ name: cache, $patch: delete }]
        persistentVolumeClaimRetentionPolicy: { whenDeleted: Delete }
        volumeClaimTemplates:
          - metadata: { name: cache }
            spec:
              accessModes: [ReadWriteOnce]
              resources: { requests: { storage: 1Gi } }
