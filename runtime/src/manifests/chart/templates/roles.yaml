{{- $text := include "PROGRAM.objects" . }}
{{- range get (fromYaml $text) (empty .Values.namespaces | ternary "roles" "confinedRoles") }}
{{- include "PROGRAM.print" (list $ .) }}
{{- end }}
{{- range $namespace := .Values.namespaces }}
{{- range ($text | replace "@helm:watched@" $namespace | fromYaml).watchedRoles }}
{{- include "PROGRAM.print" (list $ .) }}
{{- end }}
{{- end }}
