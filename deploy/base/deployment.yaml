apiVersion: apps/v1
kind: Deployment
metadata:
  name: watchkeep
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      # Ready means that the caches are full, so a bad release never displaces a working one.
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: watchkeep
  template:
    spec:
      serviceAccountName: watchkeep
      # Running syncs get 20 s to finish, and releasing the Lease may take 10 s.
      terminationGracePeriodSeconds: 40
      # A Service's variables would begin with WATCHKEEP_, as the flags' do.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: watchkeep
      securityContext:
        # The image names the user. Leaving it out here lets OpenShift assign one.
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: watchkeep
          image: watchkeep:0.1.0
          args: [run, --leader-elect]
          env:
            - name: WATCHKEEP_LOG_FORMAT
              value: json
          ports:
            - name: metrics
              containerPort: 8080
            - name: probes
              containerPort: 8081
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
            limits:
              # No CPU limit: throttling could cost the leader its Lease.
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
