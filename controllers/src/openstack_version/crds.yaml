apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: openstackversions.core.openstack.org
spec:
  group: core.openstack.org
  scope: Namespaced
  names: {kind: OpenStackVersion, plural: openstackversions, singular: openstackversion, shortNames: [osv]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Target Version, type: string, jsonPath: .spec.targetVersion}
        - {name: Available Version, type: string, jsonPath: .status.availableVersion}
        - {name: Deployed Version, type: string, jsonPath: .status.deployedVersion}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                targetVersion: {type: string}
                customContainerImages:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    cinderVolumeImages: {type: object, additionalProperties: {type: string}}
                    manilaShareImages: {type: object, additionalProperties: {type: string}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: openstackcontrolplanes.core.openstack.org
spec:
  group: core.openstack.org
  scope: Namespaced
  names: {kind: OpenStackControlPlane, plural: openstackcontrolplanes, singular: openstackcontrolplane, shortNames: [oscp]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                barbican: &enabled-by-default
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    enabled: {type: boolean, default: true}
                cinder: *enabled-by-default
                dns: *enabled-by-default
                galera: *enabled-by-default
                glance: *enabled-by-default
                keystone: *enabled-by-default
                memcached: *enabled-by-default
                neutron: *enabled-by-default
                nova: *enabled-by-default
                ovn: *enabled-by-default
                placement: *enabled-by-default
                rabbitmq: *enabled-by-default
                swift: *enabled-by-default
                telemetry: *enabled-by-default
                designate: &disabled-by-default
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    enabled: {type: boolean, default: false}
                heat: *disabled-by-default
                horizon: *disabled-by-default
                ironic: *disabled-by-default
                manila: *disabled-by-default
                redis: *disabled-by-default
                watcher: *disabled-by-default
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: openstackdataplanenodesets.dataplane.openstack.org
spec:
  group: dataplane.openstack.org
  scope: Namespaced
  names: {kind: OpenStackDataPlaneNodeSet, plural: openstackdataplanenodesets, singular: openstackdataplanenodeset, shortNames: [osdpns]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                nodes: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
