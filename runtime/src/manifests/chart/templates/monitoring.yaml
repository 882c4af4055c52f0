{{- $objects := include "PROGRAM.objects" . | fromYaml }}
{{- range $part := list "serviceMonitor" "alerts" "dashboard" }}
{{- if dig $part "enabled" false $.Values.monitoring }}
{{- if not (get $objects $part) }}
{{- fail (printf "monitoring.%s: this chart's Pods serve no metrics that can be scraped" $part) }}
{{- end }}
{{- range get $objects $part }}
{{- include "PROGRAM.add" (list .metadata "labels" $.Values.monitoring.labels) }}
{{- include "PROGRAM.print" (list $ .) }}
{{- end }}
{{- end }}
{{- end }}
