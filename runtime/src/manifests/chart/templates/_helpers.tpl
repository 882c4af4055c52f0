{{/* What the objects' names begin with. */}}
{{- define "PROGRAM.fullname" -}}
{{- $name := default "PROGRAM" .Values.nameOverride }}
{{- $full := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- default $full .Values.fullnameOverride | replace "." "-" | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* Whether the objects have the names that `manifests` prints. They then have its labels too, as a selector cannot change. */}}
{{- define "PROGRAM.isPlain" -}}
{{- if eq (include "PROGRAM.fullname" .) "PROGRAM" }}true{{ end }}
{{- end }}

{{/* The text of a file, with this release's names. It takes the root and the path. */}}
{{- define "PROGRAM.file" -}}
{{- $root := first . }}
{{- $text := $root.Files.Get (last .) }}
{{- if include "PROGRAM.isPlain" $root }}
{{- $text = regexReplaceAll "(?m)^.*@helm:release@.*\\n" $text "" }}
{{- end }}
{{- $text | replace "@helm:name@" (include "PROGRAM.fullname" $root) | replace "@helm:namespace@" $root.Release.Namespace | replace "@helm:release@" $root.Release.Name }}
{{- end }}

{{- define "PROGRAM.objects" -}}
{{- include "PROGRAM.file" (list . "files/objects.yaml") }}
{{- end }}

{{/* Adds to a map of an object, and overwrites nothing. It takes the object, the map's name and the entries. */}}
{{- define "PROGRAM.add" -}}
{{- with last . }}
{{- $_ := set (first $) (index $ 1) (merge (get (first $) (index $ 1) | default dict) .) }}
{{- end }}
{{- end }}

{{/* Prints an object with the common labels. It takes the root and the object. */}}
{{- define "PROGRAM.print" -}}
{{- $root := first . }}
{{- $metadata := (last .).metadata }}
{{- include "PROGRAM.add" (list $metadata "labels" $root.Values.commonLabels) }}
{{- if not (include "PROGRAM.isPlain" $root) }}
{{- $chart := printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | trunc 63 | trimAll "-._" }}
{{- include "PROGRAM.add" (list $metadata "labels" (dict "helm.sh/chart" $chart "app.kubernetes.io/managed-by" $root.Release.Service "app.kubernetes.io/instance" $root.Release.Name)) }}
{{- end }}
---
{{ toYaml (last .) }}
{{- end }}

{{/* Puts the values in a Pod's template. It takes the root and the template. */}}
{{- define "PROGRAM.pod" -}}
{{- $root := first . }}
{{- $values := $root.Values }}
{{- $template := last . }}
{{- $container := first $template.spec.containers }}
{{- include "PROGRAM.add" (list $template.metadata "labels" $values.podLabels) }}
{{- include "PROGRAM.add" (list $template.metadata "labels" $values.commonLabels) }}
{{- include "PROGRAM.add" (list $template.metadata "annotations" $values.podAnnotations) }}
{{- $_ := unset $template.spec "nodeSelector" }}
{{- range $field, $value := pick $values "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "imagePullSecrets" }}
{{- if $value }}{{ $_ := set $template.spec $field $value }}{{ end }}
{{- end }}

{{- $image := $values.image.repository }}
{{- with $values.image.tag }}{{ $image = printf "%s:%v" $image (kindIs "string" . | ternary . (int64 .)) }}{{ end }}
{{- with $values.image.digest }}{{ $image = printf "%s@%s" $image . }}{{ end }}
{{- $_ := set $container "image" $image }}
{{- with $values.image.pullPolicy }}{{ $_ := set $container "imagePullPolicy" . }}{{ end }}
{{- $_ := set $container "resources" ($values.resources | default dict) }}

{{- $arguments := $container.args }}
{{- range $values.extraArgs }}
{{- if regexMatch "^--namespace(=|$)" . }}
{{- fail "extraArgs: in place of --namespace, set the value `namespaces`" }}
{{- end }}
{{- if regexMatch "^--(controllers|dry-run|partitions|leader-elect|leader-election-namespace|metrics-secure|(metrics|webhook)-cert-dir|(metrics|health-probe|webhook)-bind-address)(=|$)" . }}
{{- fail (printf "extraArgs: %s changes the roles or the ports, so write the chart again with it, as in `manifests --helm ... -- FLAGS`" .) }}
{{- end }}
{{- $arguments = append $arguments . }}
{{- end }}
{{- with $values.namespaces }}{{ $arguments = append $arguments (printf "--namespace=%s" (join "," .)) }}{{ end }}
{{- $_ := set $container "args" $arguments }}

{{- $variables := $container.env }}
{{- if not (include "PROGRAM.isPlain" $root) }}
{{- $variables = append $variables (dict "name" "LEASE_VARIABLE" "value" (include "PROGRAM.fullname" $root)) }}
{{- end }}
{{- $_ := set $container "env" (concat $variables ($values.extraEnv | default list)) }}
{{- end }}
