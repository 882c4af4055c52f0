# A custom resource with a union, and a list whose entries have a merge key and must differ in another field too.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: stores.oracle.example.com}
spec:
  group: oracle.example.com
  scope: Namespaced
  names: {kind: Store, plural: stores}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                backend:
                  type: object
                  x-kubernetes-validations: [{rule: has(self.disk) != has(self.bucket)}]
                  properties:
                    disk: {type: object, properties: {size: {type: integer}, class: {type: string, default: fast}}}
                    bucket: {type: object, properties: {name: {type: string}}}
                listeners:
                  type: array
                  maxItems: 8
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [port]
                  x-kubernetes-validations: [{rule: "self.all(a, self.exists_one(b, a.name == b.name))"}]
                  items:
                    type: object
                    required: [name, port]
                    properties: {name: {type: string, maxLength: 16}, port: {type: integer}}
