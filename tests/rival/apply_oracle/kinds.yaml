# One entry for each kind of child. Each object is named `web`.
#   manifest   What the operator applies, with some of the `changes` as merge patches.
#   immutable  A change that the server refuses from any client, and the field that the error must name.
#   edits      What people do. A list is a command of kubectl, and a map is a merge patch. The server may refuse either.
# A name or a value with "theirs" in it is a harmless addition, which no sync may remove.
- manifest:
    apiVersion: apps/v1
    kind: Deployment
    spec:
      replicas: 2
      selector: {matchLabels: {app: web}}
      template: &pod
        metadata: {labels: {app: web}}
        spec:
          serviceAccountName: admin
          volumes: [{name: cache, emptyDir: {}}]
          containers:
            - name: web
              image: web:1
              env: [{name: X, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: LEVEL, value: info}]
              ports: [{name: http, containerPort: 80}]
              livenessProbe: {httpGet: {port: 80}}
              resources: {requests: {cpu: "0.5"}}
              volumeMounts: [{name: cache, mountPath: /cache}]
  changes:
    - {spec: {replicas: null}}
    - {spec: {strategy: {type: Recreate}}}
    - &no_account {spec: {template: {spec: {serviceAccountName: null, nodeSelector: {disk: ssd}}}}}
    - &other_container
      spec:
        template:
          spec:
            volumes: [{name: cache, configMap: {name: cache}}]
            containers:
              - name: web
                image: web:2
                env: [{name: X, value: plain}]
                ports: [{name: http, containerPort: 8080}]
                livenessProbe: {exec: {command: ["true"]}}
                volumeMounts: [{name: cache, mountPath: /cache}]
  immutable: [{spec: {selector: {matchLabels: {tier: b}}, template: {metadata: {labels: {tier: b}}}}}, spec.selector]
  edits:
    - &set_x [set, env, X=debug]
    - &add_variable [set, env, THEIRS=theirs]
    - &unset_level [set, env, LEVEL-]
    - &set_image [set, image, web=web:by-hand]
    - &set_limits [set, resources, --requests=cpu=100m, --limits=cpu=100m]
    - &set_account [set, serviceaccount, by-hand]
    - [scale, --replicas=3]
    - &restart [rollout, restart]
    - &swap_probe [patch, -p, '{"spec": {"template": {"spec": {"containers": [{"name": "web", "livenessProbe": {"httpGet": null, "exec": null, "tcpSocket": {"port": 80}}}]}}}}']
    - &swap_volume [patch, -p, '{"spec": {"template": {"spec": {"volumes": [{"name": "cache", "emptyDir": null, "configMap": null, "secret": {"secretName": "s"}}]}}}}']
    - &renumber [patch, --type=json, -p, '[{"op": "replace", "path": "/spec/template/spec/containers/0/ports/0/containerPort", "value": 81}]']
    - &add_sidecar [patch, -p, '{"spec": {"template": {"spec": {"initContainers": [{"name": "theirs", "image": "theirs"}]}}}}']
    - {spec: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 3}}}}

- manifest:
    apiVersion: apps/v1
    kind: StatefulSet
    spec:
      replicas: 3
      serviceName: web
      selector: {matchLabels: {app: web}}
      template: *pod
      volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
  changes: [{spec: {replicas: null}}, {spec: {updateStrategy: {type: OnDelete}}}, *no_account, *other_container]
  immutable: [{spec: {serviceName: other}}, spec]
  edits:
    - [scale, --replicas=4]
    - {spec: {updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}}}
    - *set_x
    - *add_variable
    - *set_limits
    - *restart
    - *swap_probe
    - *swap_volume
    - *renumber

- manifest:
    apiVersion: apps/v1
    kind: DaemonSet
    spec: {selector: {matchLabels: {app: web}}, template: *pod}
  changes: [{spec: {updateStrategy: {type: OnDelete}}}, *no_account, *other_container]
  edits: [*set_x, *add_variable, *unset_level, *set_image, *set_account, *restart, *swap_probe, *swap_volume, *add_sidecar]

- manifest:
    apiVersion: apps/v1
    kind: ReplicaSet
    spec: {replicas: 2, selector: {matchLabels: {app: web}}, template: *pod}
  changes: [{spec: {replicas: null}}, *no_account, *other_container]
  edits: [[scale, --replicas=0], *set_x, *add_variable, *set_limits, *swap_probe, *renumber]

- manifest:
    apiVersion: batch/v1
    kind: Job
    spec:
      parallelism: 1
      completions: 2
      template: &job_pod
        spec:
          restartPolicy: Never
          serviceAccountName: admin
          containers: [{name: web, image: web:1, env: [{name: X, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}]
  changes: [{spec: {parallelism: 2}}, {spec: {ttlSecondsAfterFinished: 600}}]
  immutable: [{spec: {template: {spec: {restartPolicy: OnFailure}}}}, spec.template]
  edits: [{spec: {parallelism: 0}}, {spec: {ttlSecondsAfterFinished: 900}}]

- manifest:
    apiVersion: batch/v1
    kind: CronJob
    spec: {schedule: 0 0 1 1 *, suspend: true, jobTemplate: {spec: {template: *job_pod}}}
  changes:
    - {spec: {timeZone: Etc/UTC}}
    - {spec: {jobTemplate: {spec: {template: {spec: {serviceAccountName: null}}}}}}
  edits: [*set_x, *add_variable, *set_image, {spec: {schedule: 0 0 2 2 *}}]

- manifest:
    apiVersion: v1
    kind: Service
    spec: {type: ClusterIP, selector: {app: web}, ports: [{name: web, port: 80}, {name: dns, port: 53, protocol: UDP}]}
  changes:
    - {spec: {ports: [{name: web, port: 8080, targetPort: http}]}}
    - {spec: {type: NodePort}}
    - {spec: {sessionAffinity: ClientIP}}
  edits:
    - [set, selector, app=by-hand]
    - [patch, --type=json, -p, '[{"op": "replace", "path": "/spec/ports/0/port", "value": 81}]']
    - [patch, --type=json, -p, '[{"op": "replace", "path": "/spec/ports/0/protocol", "value": "SCTP"}]']
    - [patch, -p, '{"spec": {"ports": [{"name": "theirs", "port": 9}]}}']
    - {spec: {type: LoadBalancer, externalTrafficPolicy: Local, loadBalancerSourceRanges: [192.0.2.0/24]}}

- manifest:
    apiVersion: networking.k8s.io/v1
    kind: Ingress
    spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}
  changes:
    - {spec: {defaultBackend: {service: {port: {number: null, name: http}}}}}
    - {spec: {rules: [{host: web.test}]}}
  edits:
    - {spec: {defaultBackend: {service: null, resource: {apiGroup: example.com, kind: Bucket, name: b}}}}
    - {spec: {defaultBackend: {service: {port: {number: null, name: by-hand}}}}}
    - {spec: {ingressClassName: theirs}}

- manifest:
    apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    spec: {podSelector: {matchLabels: {app: web}}, ingress: [{ports: [{port: 80}]}]}
  changes: [{spec: {ingress: null}}, {spec: {podSelector: {matchLabels: {app: other}}}}]
  edits: [{spec: {ingress: [{}]}}, {spec: {podSelector: {matchLabels: {by: hand}}}}]

- manifest:
    apiVersion: v1
    kind: ConfigMap
    data: {a: "1", b: "2", kept: "3"}
  changes: [{data: {a: null}}, {data: {b: null}, binaryData: {b: YQ==}}]
  edits: [{data: {theirs: theirs}}, {data: {a: by-hand, b: null}}, {data: {a: null}, binaryData: {a: YQ==}}]

- manifest:
    apiVersion: v1
    kind: Secret
    type: Opaque
    data: {a: YQ==, b: Yg==}
  changes: [{data: {a: null}}, {data: {b: Yw==}}]
  immutable: [{type: example.com/other}, type]
  edits: [{stringData: {theirs: theirs}}, {stringData: {b: by-hand}}, {data: {a: null}}]

- manifest:
    apiVersion: v1
    kind: ServiceAccount
    automountServiceAccountToken: false
    imagePullSecrets: [{name: a}]
    secrets: [{name: a}]
  changes: [{imagePullSecrets: null}, {secrets: [{name: b}]}]
  edits:
    - {automountServiceAccountToken: true, imagePullSecrets: [{name: by-hand}]}
    - [patch, -p, '{"secrets": [{"name": "theirs"}]}']

- manifest:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
  changes: [{rules: [{apiGroups: [apps], resources: [deployments], verbs: [list]}]}]
  edits: [[patch, --type=json, -p, '[{"op": "add", "path": "/rules/0/verbs/-", "value": "delete"}]']]

- manifest:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: web}
    subjects: [{kind: User, name: ann}]
  changes: [{subjects: null}, {subjects: [{kind: Group, name: staff}]}]
  immutable: [{roleRef: {name: other}}, roleRef]
  edits: [[set, subject, --user=by-hand]]

- manifest:
    apiVersion: policy/v1
    kind: PodDisruptionBudget
    spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
  changes: [{spec: {minAvailable: null, maxUnavailable: 1}}, {spec: {unhealthyPodEvictionPolicy: AlwaysAllow}}]
  edits: [{spec: {minAvailable: null, maxUnavailable: 2}}, {spec: {minAvailable: 50%, maxUnavailable: null}}]

- manifest:
    apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}
  changes: [{spec: {maxReplicas: 9, minReplicas: 2}}, {spec: {behavior: {scaleDown: {stabilizationWindowSeconds: 60}}}}]
  edits: [{spec: {minReplicas: 5, maxReplicas: 6}}, {spec: {scaleTargetRef: {name: by-hand}}}]

- manifest:
    apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {labels: {app: web}}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  changes: [{metadata: {labels: {app: null, tier: a}}}]
  immutable: [{spec: {accessModes: [ReadWriteMany]}}, spec]
  edits: [[label, --overwrite, app=by-hand]]

- manifest:
    apiVersion: v1
    kind: ResourceQuota
    spec: {hard: {cpu: 1000m, pods: "10"}}
  changes: [{spec: {hard: {cpu: null, memory: 1Gi}}}]
  edits: [{spec: {hard: {pods: "99"}}}, {spec: {hard: {count/theirs.example.com: "1"}}}]

- manifest:
    apiVersion: oracle.example.com/v1
    kind: Store
    spec:
      backend: {disk: {size: 1}}
      listeners: [{name: main, port: 1}]
  changes: [{spec: {backend: {disk: null, bucket: {name: b}}}}, {spec: {listeners: [{name: main, port: 2}]}}]
  edits:
    - {spec: {backend: {disk: null, bucket: {name: by-hand}}}}
    - {spec: {listeners: [{name: main, port: 3}, {name: theirs, port: 9}]}}
