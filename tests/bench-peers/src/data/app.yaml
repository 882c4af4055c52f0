apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apps.bench.example.com
spec:
  group: bench.example.com
  names: {kind: App, plural: apps}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                image: {type: string}
                replicas: {type: integer}
                env:
                  type: array
                  items:
                    type: object
                    properties: {name: {type: string}, value: {type: string}}
                routes:
                  type: array
                  items:
                    type: object
                    properties: {host: {type: string}, path: {type: string}, port: {type: integer}}
                settings:
                  type: object
                  additionalProperties: {type: string}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                revision: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
