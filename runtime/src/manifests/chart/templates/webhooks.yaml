{{- range (include "PROGRAM.objects" . | fromYaml).webhooks }}
{{- range $webhook := .webhooks }}
{{- with $.Values.namespaces }}
{{- $confined := dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" . }}
{{- $others := dig "namespaceSelector" "matchExpressions" list $webhook }}
{{- $_ := set $webhook "namespaceSelector" (dict "matchExpressions" (prepend $others $confined)) }}
{{- end }}
{{- end }}
{{- include "PROGRAM.print" (list $ .) }}
{{- end }}
