apiVersion: v1
kind: Pod
metadata: {namespace: NAMESPACE, name: a}
spec: {containers: [{name: c, image: i, ports: [{containerPort: 80}], env: [{name: A, value: ""}, {name: B, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}],
  resources: {limits: {cpu: 0.5}}, livenessProbe: {httpGet: {port: http}}, securityContext: {privileged: false, runAsUser: 0}}],
  volumes: [{name: a, emptyDir: {}}, {name: b, configMap: {name: x}}], tolerations: [{operator: Exists}]}
---
apiVersion: v1
kind: Service
metadata: {namespace: NAMESPACE, name: a}
spec: {clusterIP: None, ports: [{port: 80}], selector: {a: b}}
---
apiVersion: v1
kind: Secret
metadata: {namespace: NAMESPACE, name: a}
data: {empty: "", binary: /wD+}
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: NAMESPACE, name: a}
data: {empty: "", text: "é<\"\n"}
binaryData: {binary: /wD+}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: NAMESPACE, name: a}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: NAMESPACE, name: a}
spec: {replicas: 0, selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {namespace: NAMESPACE, name: a}
spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}},
  volumeClaimTemplates: [{metadata: {name: v}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {namespace: NAMESPACE, name: a}
revision: 0
data: {any: [1, null, {json: true}]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {namespace: NAMESPACE, name: a}
spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {namespace: NAMESPACE, name: a}
spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {namespace: NAMESPACE, name: a}
spec: {holderIdentity: "", renewTime: "2026-01-02T03:04:05.000060Z"}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {namespace: NAMESPACE, name: a}
addressType: IPv4
endpoints: []
ports: []
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {namespace: NAMESPACE, name: a}
eventTime: "2026-01-02T03:04:05.000060Z"
regarding: {namespace: NAMESPACE}
type: Normal
reason: R
action: A
reportingController: example.com/c
reportingInstance: i
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {namespace: NAMESPACE, name: a}
spec: {rules: [{host: example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}]}}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: NAMESPACE, name: a}
spec: {podSelector: {}, ingress: [{}], egress: [{to: [{namespaceSelector: {}}]}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {namespace: NAMESPACE, name: a}
spec: {minAvailable: 0, selector: {}}
---
apiVersion: v1
kind: Node
metadata: {name: a}
status: {capacity: {cpu: "2"}, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: a}
spec: {tokenRequests: [{audience: ""}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: a}
webhooks: [{name: a.example.com, clientConfig: {service: {namespace: NAMESPACE, name: a}}, sideEffects: None, admissionReviewVersions: [v1],
  rules: [{operations: [CREATE], apiGroups: [unheard.of], apiVersions: [v1], resources: [things]}]}]
