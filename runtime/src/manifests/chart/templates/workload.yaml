{{- $objects := include "PROGRAM.objects" . | fromYaml }}
{{- $pod := dict }}
{{- range $objects.workload }}
{{- if eq .kind "ServiceAccount" }}
{{- include "PROGRAM.add" (list .metadata "annotations" ($.Values.serviceAccount).annotations) }}
{{- else if eq .kind "Deployment" }}
{{- if and (eq (dig "strategy" "type" "" .spec) "Recreate") (gt (int $.Values.replicaCount) 1) }}
{{- fail "replicaCount: this chart's Pods elect no leader, so only one can run" }}
{{- end }}
{{- $_ := set .spec "replicas" $.Values.replicaCount }}
{{- include "PROGRAM.pod" (list $ .spec.template) }}
{{- $pod = deepCopy .spec.template }}
{{- end }}
{{- include "PROGRAM.print" (list $ .) }}
{{- end }}

{{- /* The CRDs stay after an uninstall, and must then call no conversion. */}}
{{- if and $objects.hasConversion .Values.crds.install }}
{{- $container := omit (first $pod.spec.containers) "ports" "livenessProbe" "readinessProbe" }}
{{- $_ := set $container "args" (concat (list "detach-crds" "--namespace" .Release.Namespace "--") $container.args) }}
{{- $spec := merge (dict "containers" (list $container) "restartPolicy" "Never") (omit $pod.spec "containers" "topologySpreadConstraints") }}
{{- /* Without the name's label, no Service sends requests to this Pod. */}}
{{- $_ := unset $pod.metadata.labels "app.kubernetes.io/name" }}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $metadata := dict "name" (printf "%s-detach-crds" (include "PROGRAM.fullname" .)) "namespace" .Release.Namespace "annotations" $hook }}
{{- $job := dict "backoffLimit" 2 "activeDeadlineSeconds" 240 "template" (dict "metadata" $pod.metadata "spec" $spec) }}
{{- include "PROGRAM.print" (list . (dict "apiVersion" "batch/v1" "kind" "Job" "metadata" $metadata "spec" $job)) }}
{{- end }}
