# What the property test of `apply_if_changed` applies: values that the server treats as one, that it
# merges, that it fills in, leaves out and rewrites.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels: {app: web}
  finalizers: [example.com/a, example.com/b]
  creationTimestamp: null
spec:
  replicas: 0
  paused: false
  strategy: {}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, annotations: {}}
    spec:
      hostNetwork: false
      dnsConfig: {searches: []}
      nodeSelector: {disk: ssd}
      tolerations: [{key: a, operator: Exists, value: ""}]
      volumes: [{name: cache, emptyDir: {}}]
      containers:
        - name: web
          image: web
          args: [a, b]
          command: []
          resources: {limits: {cpu: "0.5", memory: 1024Mi}}
          ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}, {containerPort: 80}]
          env:
            - {name: A, value: ""}
            - {name: B, value: b}
            - {name: C, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: helper, image: helper, resources: {}}
status: {}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  serviceName: store
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}}
    spec: {containers: [{name: store, image: store}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 0.5Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web, tier: front}
  publishNotReadyAddresses: false
  ports: [{name: http, port: 80}, {name: dns, port: 53, protocol: UDP, targetPort: dns}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reader}
roleRef: {apiGroup: "", kind: Role, name: reader}
subjects: [{kind: User, name: alice}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed}
spec:
  podSelector: {}
  egress: []
  ingress: [{from: [{podSelector: {matchLabels: {app: web}}}], ports: [{port: 80}]}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec:
  rules:
    - host: web.test
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, annotations: {note: text}}
data: {a: "1", empty: ""}
---
apiVersion: v1
kind: Secret
metadata: {name: users}
data: {alice: YQ==}
stringData: {bob: b}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web}
automountServiceAccountToken: false
imagePullSecrets: [{name: a}]
secrets: [{name: a}, {name: b}]
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: limits}
spec: {hard: {cpu: 1000m, pods: "10"}, scopes: [NotTerminating]}
---
apiVersion: tests.example.com/v1
kind: Gadget
metadata: {name: gadget}
spec:
  only: {size: 0}
  nested: {deep: {flag: false}, none: {}}
  parts: [{name: a, count: 1}]
  ratio: 1.0
