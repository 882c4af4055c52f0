apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: verrazzanoprojects.clusters.verrazzano.io
spec:
  group: clusters.verrazzano.io
  scope: Namespaced
  names:
    kind: VerrazzanoProject
    plural: verrazzanoprojects
    singular: verrazzanoproject
    shortNames: [vp]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [placement, template]
              properties:
                placement:
                  type: object
                  required: [clusters]
                  properties:
                    clusters:
                      type: array
                      items: {type: object, required: [name], properties: {name: {type: string}}}
                template: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multiclustersecrets.clusters.verrazzano.io
spec:
  group: clusters.verrazzano.io
  scope: Namespaced
  names:
    kind: MultiClusterSecret
    plural: multiclustersecrets
    singular: multiclustersecret
    shortNames: [mcsecret]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [placement, template]
              properties:
                placement:
                  type: object
                  required: [clusters]
                  properties:
                    clusters:
                      type: array
                      items: {type: object, required: [name], properties: {name: {type: string}}}
                template: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multiclusterconfigmaps.clusters.verrazzano.io
spec:
  group: clusters.verrazzano.io
  scope: Namespaced
  names:
    kind: MultiClusterConfigMap
    plural: multiclusterconfigmaps
    singular: multiclusterconfigmap
    shortNames: [mccm]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [placement, template]
              properties:
                placement:
                  type: object
                  required: [clusters]
                  properties:
                    clusters:
                      type: array
                      items: {type: object, required: [name], properties: {name: {type: string}}}
                template: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multiclustercomponents.clusters.verrazzano.io
spec:
  group: clusters.verrazzano.io
  scope: Namespaced
  names:
    kind: MultiClusterComponent
    plural: multiclustercomponents
    singular: multiclustercomponent
    shortNames: [mccomp]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [placement, template]
              properties:
                placement:
                  type: object
                  required: [clusters]
                  properties:
                    clusters:
                      type: array
                      items: {type: object, required: [name], properties: {name: {type: string}}}
                template: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multiclusterapplicationconfigurations.clusters.verrazzano.io
spec:
  group: clusters.verrazzano.io
  scope: Namespaced
  names:
    kind: MultiClusterApplicationConfiguration
    plural: multiclusterapplicationconfigurations
    singular: multiclusterapplicationconfiguration
    shortNames: [mcappconf]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [placement, template]
              properties:
                placement:
                  type: object
                  required: [clusters]
                  properties:
                    clusters:
                      type: array
                      items: {type: object, required: [name], properties: {name: {type: string}}}
                template: {type: object, x-kubernetes-preserve-unknown-fields: true}
                secrets: {type: array, items: {type: string}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: verrazzanomanagedclusters.clusters.verrazzano.io
spec:
  group: clusters.verrazzano.io
  scope: Namespaced
  names:
    kind: VerrazzanoManagedCluster
    plural: verrazzanomanagedclusters
    singular: verrazzanomanagedcluster
    shortNames: [vmc]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [state]
              properties:
                state: {type: string}
                lastAgentConnectTime: {type: string, format: date-time}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: components.core.oam.dev
spec:
  group: core.oam.dev
  scope: Namespaced
  names:
    kind: Component
    plural: components
    singular: component
  versions:
    - name: v1alpha2
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: verrazzanos.install.verrazzano.io
spec:
  group: install.verrazzano.io
  scope: Namespaced
  names:
    kind: Verrazzano
    plural: verrazzanos
    singular: verrazzano
    shortNames: [vz]
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
