apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusteroperators.config.openshift.io
spec:
  group: config.openshift.io
  scope: Cluster
  names:
    kind: ClusterOperator
    plural: clusteroperators
    singular: clusteroperator
    shortNames: [co]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Version
          type: string
          jsonPath: .status.versions[?(@.name=="operator")].version
        - name: Available
          type: string
          jsonPath: .status.conditions[?(@.type=="Available")].status
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                conditions:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [type, status, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                versions:
                  type: array
                  items:
                    type: object
                    required: [name, version]
                    properties:
                      name: {type: string}
                      version: {type: string}
                relatedObjects:
                  type: array
                  items:
                    type: object
                    required: [group, resource, name]
                    properties:
                      group: {type: string}
                      resource: {type: string}
                      namespace: {type: string}
                      name: {type: string}
